"""The lengths that a gap is measured to, from the best source that each instance has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch

from tourgrad.problems.tsp.instances import Batch, Instance, Split, group, standard_set
from tourgrad.problems.tsp.metrics import EUCLIDEAN, tour_edges
from tourgrad.problems.tsp.optima import cached_optima, shipped_optima

Kind = Literal["proved optimum", "known optimum", "reference tour"]

_PLURALS = {
    "proved optimum": "proved optima",
    "known optimum": "known optima",
    "reference tour": "reference tours, which may not be optimal",
}
_ROUNDING = 5.1e-5  # of a standard set that was saved with four decimals


class Reference(NamedTuple):
    length: float
    kind: Kind


def references(instances: Sequence[Instance]) -> list[Reference | None]:
    """Each instance's optimum from a table, else its proved one, else the length of its tour."""
    found = [own_reference(instance) for instance in instances]
    for positions, batch in group(instances):
        for row, length in _proved(batch).items():
            if instances[positions[row]].optimum is None:
                found[positions[row]] = Reference(length, "proved optimum")
    return found


def own_reference(instance: Instance) -> Reference | None:
    """The optimum or the tour that came with an instance."""
    if instance.optimum is not None:
        return Reference(instance.optimum, "known optimum")
    if instance.reference_tour is None:
        return None
    coords, tour = torch.tensor(instance.coords), torch.tensor(instance.reference_tour)
    length = tour_edges(coords[None], tour[None, None], instance.metric).sum().item()
    return Reference(length, "reference tour")


def with_references(instances: Sequence[Instance]) -> list[Batch]:
    """Batches of one size and metric, with `optimum` where all their instances have a reference."""
    found, batches = references(instances), []
    for positions, batch in group(instances):
        lengths = [reference.length for at in positions if (reference := found[at])]
        complete = len(lengths) == len(positions)
        optimum = torch.tensor(lengths, dtype=torch.float64) if complete else None
        batches.append(batch._replace(optimum=optimum))
    return batches


def describe(found: Iterable[Reference | None]) -> str:
    """What a mean gap is measured to.

    >>> describe([Reference(3.8, "proved optimum")] * 2 + [None, Reference(426, "known optimum")])
    '2 proved optima and 1 known optimum'
    """
    counts = Counter(reference.kind for reference in found if reference)
    kinds = (kind for kind in get_args(Kind) if counts[kind])
    return " and ".join(f"{counts[k]} {k if counts[k] == 1 else _PLURALS[k]}" for k in kinds)


def _proved(batch: Batch) -> dict[int, float]:
    """By row: the cached optima, or the shipped ones of a batch that starts like a standard set."""
    if (cached := cached_optima(batch)) is not None:
        return dict(enumerate(cached.tolist()))
    for split in get_args(Split) if batch.metric == EUCLIDEAN else ():
        optima = shipped_optima(split, batch.num_cities)[: len(batch.coords)]
        standard = standard_set(split, batch.num_cities, len(optima))
        same = ((batch.coords[: len(optima)] - standard).abs() < _ROUNDING).all(2).all(1)
        if same.any():
            return dict(zip(np.flatnonzero(same).tolist(), optima[same].tolist(), strict=True))
    return {}
