"""One Lightning callback for each gradient strategy."""

from tourgrad.estimators.base import Draw, Estimator, Objective
from tourgrad.estimators.baselines import BatchBaseline, Critic, ExponentialBaseline
from tourgrad.estimators.relaxed import GumbelSoftmax, StraightThrough
from tourgrad.estimators.rollout import GreedyRollout
from tourgrad.estimators.samples import (
    LeaveOneOut,
    MultiStart,
    Reinforce,
    SampleMean,
    UnorderedSet,
    WithoutReplacement,
)

__all__ = [
    "BatchBaseline",
    "Critic",
    "Draw",
    "Estimator",
    "ExponentialBaseline",
    "GreedyRollout",
    "GumbelSoftmax",
    "LeaveOneOut",
    "MultiStart",
    "Objective",
    "Reinforce",
    "SampleMean",
    "StraightThrough",
    "UnorderedSet",
    "WithoutReplacement",
]
