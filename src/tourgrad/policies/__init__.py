"""The networks, which turn instances into distributions over tours and routes."""

from tourgrad.policies.attention_model import AttentionModel
from tourgrad.policies.base import Policy
from tourgrad.policies.compact import CompactPolicy
from tourgrad.policies.decoder import TourDistribution
from tourgrad.policies.route_policy import RoutePolicy

BUILT_IN = ("AttentionModel", "CompactPolicy", "RoutePolicy")

__all__ = ["AttentionModel", "CompactPolicy", "Policy", "RoutePolicy", "TourDistribution"]
