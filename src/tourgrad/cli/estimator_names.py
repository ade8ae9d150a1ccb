"""Estimators as `gradients` names them: `NAME`, `NAME:VARIANT` or `NAME:ARGUMENT=VALUE,...`."""

import argparse
import logging
import pkgutil
import re

import jsonargparse

from tourgrad import estimators
from tourgrad.estimators import Estimator

_log = logging.getLogger(__name__)

BUILT_IN = [
    "Reinforce",
    "BatchBaseline",
    "ExponentialBaseline",
    "Critic",
    "GreedyRollout",
    "SelfCritical",
    "SampleMean",
    "LeaveOneOut",
    "WithoutReplacement:plain",
    "WithoutReplacement:baseline",
    "WithoutReplacement:normalized",
    "UnorderedSet",
    "MultiStart",
    "GRPO",
    "PPO",
    "BestOf:m=2",
    "SelfImitation",
    "Preference",
    "StraightThrough",
    "GumbelSoftmax",
]


def build(name: str, ks: list[int], shared: list[str]) -> list[Estimator]:
    """The named estimator for each k that it takes. `shared` are options `--estimator.X=Y`."""
    path, _, own = name.partition(":")
    pairs = re.split(r",(?=[\w.]+=)", own) if own else []
    options = [f"--estimator.{pair if '=' in pair else f'variant={pair}'}" for pair in pairs]
    parser = jsonargparse.ArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_class_arguments(_find(path), "estimator", fail_untyped=False)
    built, refusals = {}, []
    for k in sorted(set(ks)):
        try:
            config = parser.parse_args([f"--estimator.k={k}", *shared, *options])
            built[config.estimator.k] = parser.instantiate(config).estimator
        except argparse.ArgumentError as error:
            raise ValueError(f"cannot build {name}: {' '.join(str(error).split())}") from error
        except ValueError as error:
            refusals.append(error)
    if not built and (options or shared) and name not in BUILT_IN:
        raise ValueError(f"cannot build {name}: {refusals[-1]}")
    for refusal in refusals:
        _log.info(f"{name} is left out: {refusal}")
    return list(built.values())


def _find(path: str) -> type[Estimator]:
    try:
        kind = pkgutil.resolve_name(path) if "." in path else getattr(estimators, path)
    except (ImportError, AttributeError, ValueError) as error:
        cause = error if "." in path else f"choose from {', '.join(BUILT_IN)}"
        raise ValueError(f"{path!r} is not an estimator: {cause}") from error
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise ValueError(f"{path!r} is not a subclass of tourgrad.Estimator")
    return kind
