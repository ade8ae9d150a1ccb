"""What surrounds a search for a user, whatever the problem: its noise, its budget, and Ctrl-C."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tourgrad.batches import select
from tourgrad.functional.noise import seed_generator
from tourgrad.networks import weight_of
from tourgrad.output import track
from tourgrad.problems.base import Draft, Problem
from tourgrad.solving.search import Search

_log = logging.getLogger(__name__)

Group = tuple[list[int], Any, Search]
"""The positions of some instances among all, their batch, and the search that suits them."""


class Found(NamedTuple):
    sequence: NDArray[np.intp]
    budget: dict[str, Any]  # the search and its effort


@contextlib.contextmanager
def seeded(policy: nn.Module, seed: int) -> Iterator[None]:
    """The noise on the policy's device follows the seed, and the caller's is left as it was."""
    device = weight_of(policy).device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_generator(device, seed)
        yield


def search_all(
    problem: Problem, policy: nn.Module, groups: Iterable[Group], search: Search
) -> dict[int, Found]:
    """What each group's own search finds for each position. Ctrl-C ends the rounds of regions."""
    sequences: dict[int, NDArray[np.intp]] = {}
    budgets: dict[int, dict[str, Any]] = {}
    drafts: dict[int, Draft] = {}
    parts = [
        (positions[rows], select(batch, rows), own)
        for positions, batch, own in groups
        for rows in own.chunks(problem, policy, batch)
    ]
    with seeded(policy, search.seed):
        for positions, batch, own in track(parts, "Solving"):
            budgets |= dict.fromkeys(positions, _budget(own, problem, policy, batch))
            if own.decode == "regions":
                drafts |= zip(positions, problem.drafts(policy, batch, own.seed), strict=True)
            else:
                found = own.best(problem, policy, batch).cpu().numpy()
                sequences |= zip(positions, found, strict=True)
    try:
        if drafts:
            problem.improve(policy, list(drafts.values()), *search.region_effort)
    except KeyboardInterrupt:
        _log.warning("Interrupted: these are the best tours so far.")
    sequences |= {at: draft.sequence for at, draft in drafts.items()}
    return {at: Found(sequences[at], budgets[at]) for at in sequences}


def _budget(search: Search, problem: Problem, policy: nn.Module, batch: Any) -> dict[str, Any]:
    if search.decode == "regions":
        rounds, width = search.region_effort
        return {"decode": "regions", "rounds": rounds, "width": width}
    width, views = search.effort(problem, policy, batch)
    return {"decode": search.decode, "width": width, "symmetries": views, "tours": width * views}
