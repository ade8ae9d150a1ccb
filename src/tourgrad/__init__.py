"""Train neural TSP policies with swappable REINFORCE gradient estimators."""

# Names load on first use, so that `tourgrad --help` needs no torch and `solve` no Lightning.
lazy import tourgrad.functional as functional  # noqa: F401
lazy from tourgrad.analysis.variance import GradientVariance
lazy from tourgrad.cpu import keep_freed_memory
lazy from tourgrad.estimators import (
    GRPO,
    PPO,
    BatchBaseline,
    BestOf,
    Critic,
    Draw,
    Estimator,
    ExponentialBaseline,
    GreedyRollout,
    GumbelSoftmax,
    LeaveOneOut,
    MultiStart,
    Preference,
    Reinforce,
    SampleMean,
    SelfCritical,
    SelfImitation,
    StraightThrough,
    UnorderedSet,
    WithoutReplacement,
)
lazy from tourgrad.formats import read_instances
lazy from tourgrad.functional import Autoregressive
lazy from tourgrad.policies import (
    AttentionModel,
    CompactPolicy,
    Policy,
    RoutePolicy,
    TourDistribution,
)
lazy from tourgrad.policies.saving import load_policy
lazy from tourgrad.problems.base import Problem
lazy from tourgrad.problems.cvrp.instances import CVRPBatch
lazy from tourgrad.problems.tsp.instances import Instance
lazy from tourgrad.runs.checkpointer import Checkpointer
lazy from tourgrad.solving.api import solve
lazy from tourgrad.solving.cvrp import CVRP
lazy from tourgrad.solving.routes import CVRPSolution
lazy from tourgrad.solving.search import Search
lazy from tourgrad.solving.tours import Solution
lazy from tourgrad.training.cvrp_data import CVRPDataModule
lazy from tourgrad.training.cvrp_module import CVRPModule
lazy from tourgrad.training.data import ProblemDataModule
lazy from tourgrad.training.metrics import OptimalityGap
lazy from tourgrad.training.module import PolicyModule
lazy from tourgrad.training.tsp_data import TSPDataModule
lazy from tourgrad.training.tsp_module import TSPModule

__version__ = "0.1.0"

__all__ = [
    "CVRP",
    "GRPO",
    "PPO",
    "AttentionModel",
    "Autoregressive",
    "BatchBaseline",
    "BestOf",
    "CVRPBatch",
    "CVRPDataModule",
    "CVRPModule",
    "CVRPSolution",
    "Checkpointer",
    "CompactPolicy",
    "Critic",
    "Draw",
    "Estimator",
    "ExponentialBaseline",
    "GradientVariance",
    "GreedyRollout",
    "GumbelSoftmax",
    "Instance",
    "LeaveOneOut",
    "MultiStart",
    "OptimalityGap",
    "Policy",
    "PolicyModule",
    "Preference",
    "Problem",
    "ProblemDataModule",
    "Reinforce",
    "RoutePolicy",
    "SampleMean",
    "Search",
    "SelfCritical",
    "SelfImitation",
    "Solution",
    "StraightThrough",
    "TSPDataModule",
    "TSPModule",
    "TourDistribution",
    "UnorderedSet",
    "WithoutReplacement",
    "keep_freed_memory",
    "load_policy",
    "read_instances",
    "solve",
]
