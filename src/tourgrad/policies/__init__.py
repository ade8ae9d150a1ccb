"""The networks, which turn instances into distributions over tours."""

from tourgrad.policies.attention_model import AttentionModel
from tourgrad.policies.base import Policy
from tourgrad.policies.compact import CompactPolicy
from tourgrad.policies.decoder import TourDistribution

BUILT_IN = ("AttentionModel", "CompactPolicy")

__all__ = ["AttentionModel", "CompactPolicy", "Policy", "TourDistribution"]
