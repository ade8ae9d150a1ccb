"""Train neural TSP policies with swappable REINFORCE gradient estimators."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tourgrad.analysis.variance import GradientVariance as GradientVariance
    from tourgrad.cpu import keep_freed_memory as keep_freed_memory
    from tourgrad.estimators import *  # noqa: F403
    from tourgrad.formats import read_instances as read_instances
    from tourgrad.functional import Autoregressive as Autoregressive
    from tourgrad.policies import *  # noqa: F403
    from tourgrad.policies.saving import load_policy as load_policy
    from tourgrad.problems.base import Problem as Problem
    from tourgrad.problems.cvrp.instances import CVRPBatch as CVRPBatch
    from tourgrad.problems.tsp.instances import Instance as Instance
    from tourgrad.runs.checkpointer import Checkpointer as Checkpointer
    from tourgrad.solving.api import solve as solve
    from tourgrad.solving.cvrp import CVRP as CVRP
    from tourgrad.solving.routes import CVRPSolution as CVRPSolution
    from tourgrad.solving.search import Search as Search
    from tourgrad.solving.tours import Solution as Solution
    from tourgrad.training.cvrp_data import CVRPDataModule as CVRPDataModule
    from tourgrad.training.cvrp_module import CVRPModule as CVRPModule
    from tourgrad.training.data import ProblemDataModule as ProblemDataModule
    from tourgrad.training.metrics import OptimalityGap as OptimalityGap
    from tourgrad.training.module import PolicyModule as PolicyModule
    from tourgrad.training.tsp_data import TSPDataModule as TSPDataModule
    from tourgrad.training.tsp_module import TSPModule as TSPModule

# Names load on first use, so that `tourgrad --help` needs no torch and `solve` no Lightning.
_EXPORTS = {
    "cpu": "keep_freed_memory",
    "functional": "Autoregressive",
    "estimators": "BatchBaseline BestOf Critic Draw Estimator ExponentialBaseline GRPO "
    "GreedyRollout GumbelSoftmax LeaveOneOut MultiStart PPO Preference Reinforce SampleMean "
    "SelfCritical SelfImitation StraightThrough UnorderedSet WithoutReplacement",
    "policies": "AttentionModel CompactPolicy Policy RoutePolicy TourDistribution",
    "solving.search": "Search",
    "solving.tours": "Solution",
    "solving.api": "solve",
    "policies.saving": "load_policy",
    "runs.checkpointer": "Checkpointer",
    "problems.cvrp.instances": "CVRPBatch",
    "solving.cvrp": "CVRP",
    "solving.routes": "CVRPSolution",
    "training.cvrp_data": "CVRPDataModule",
    "training.cvrp_module": "CVRPModule",
    "training.data": "ProblemDataModule",
    "training.tsp_data": "TSPDataModule",
    "training.metrics": "OptimalityGap",
    "training.module": "PolicyModule",
    "training.tsp_module": "TSPModule",
    "problems.base": "Problem",
    "formats": "read_instances",
    "problems.tsp.instances": "Instance",
    "analysis.variance": "GradientVariance",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "functional":
        return importlib.import_module(f"{__name__}.functional")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
