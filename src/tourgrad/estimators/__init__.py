"""One Lightning callback for each gradient strategy."""

from tourgrad.estimators.base import Draw, Estimator, Objective
from tourgrad.estimators.baselines import BatchBaseline, Critic, ExponentialBaseline
from tourgrad.estimators.proximal import PPO
from tourgrad.estimators.ranking import BestOf, Preference, SelfImitation
from tourgrad.estimators.relaxed import GumbelSoftmax, StraightThrough
from tourgrad.estimators.rollout import GreedyRollout, SelfCritical
from tourgrad.estimators.samples import (
    GRPO,
    LeaveOneOut,
    MultiStart,
    Reinforce,
    SampleMean,
    UnorderedSet,
    WithoutReplacement,
)

__all__ = [
    "GRPO",
    "PPO",
    "BatchBaseline",
    "BestOf",
    "Critic",
    "Draw",
    "Estimator",
    "ExponentialBaseline",
    "GreedyRollout",
    "GumbelSoftmax",
    "LeaveOneOut",
    "MultiStart",
    "Objective",
    "Preference",
    "Reinforce",
    "SampleMean",
    "SelfCritical",
    "SelfImitation",
    "StraightThrough",
    "UnorderedSet",
    "WithoutReplacement",
]
