"""What surrounds a search for a user, whatever the problem: its noise, its budget, and Ctrl-C."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from tourgrad.functional.noise import seed_generator
from tourgrad.networks import weight_of
from tourgrad.problems.base import Problem
from tourgrad.solving.search import Search

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def seeded(policy: nn.Module, seed: int) -> Iterator[None]:
    """The noise on the policy's device follows the seed, and the caller's is left as it was."""
    device = weight_of(policy).device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_generator(device, seed)
        yield


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        _log.warning("Interrupted: these are the best tours so far.")


def budget(search: Search, problem: Problem, policy: nn.Module, batch: Any) -> dict[str, Any]:
    if search.decode == "regions":
        rounds, width = search.region_effort
        return {"decode": "regions", "rounds": rounds, "width": width}
    width, views = search.effort(problem, policy, batch)
    return {"decode": search.decode, "width": width, "symmetries": views, "tours": width * views}
