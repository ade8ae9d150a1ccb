"""Train neural TSP policies with swappable REINFORCE gradient estimators."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tourgrad.estimators import *  # noqa: F403
    from tourgrad.policies import *  # noqa: F403
    from tourgrad.policies.search import Search as Search
    from tourgrad.policies.search import Solution as Solution
    from tourgrad.solving import solve as solve
    from tourgrad.training.checkpoint import load_policy as load_policy
    from tourgrad.training.checkpointer import Checkpointer as Checkpointer
    from tourgrad.training.data import TSPDataModule as TSPDataModule
    from tourgrad.training.metrics import OptimalityGap as OptimalityGap
    from tourgrad.training.module import TSPModule as TSPModule
    from tourgrad.tsp.formats import read_instances as read_instances
    from tourgrad.tsp.instances import Instance as Instance

# Names load on first use, so that `tourgrad --help` needs no torch and `solve` no Lightning.
_EXPORTS = {
    "estimators": "BatchBaseline Critic Draw Estimator ExponentialBaseline GreedyRollout "
    "GumbelSoftmax LeaveOneOut MultiStart Reinforce SampleMean StraightThrough UnorderedSet "
    "WithoutReplacement",
    "policies": "AttentionModel CompactPolicy Policy TourDistribution",
    "policies.search": "Search Solution",
    "solving": "solve",
    "training.checkpoint": "load_policy",
    "training.checkpointer": "Checkpointer",
    "training.data": "TSPDataModule",
    "training.metrics": "OptimalityGap",
    "training.module": "TSPModule",
    "tsp.formats": "read_instances",
    "tsp.instances": "Instance",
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
