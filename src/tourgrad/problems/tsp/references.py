"""The lengths that a gap is measured to, from the best source that each instance has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch

from tourgrad.problems.tsp.chains import Chains
from tourgrad.problems.tsp.instances import Batch, Instance, Split, group, standard_set
from tourgrad.problems.tsp.metrics import EUCLIDEAN
from tourgrad.problems.tsp.optima import (
    MAX_SHIPPED_PROOFS,
    cache_optima,
    cached_optima,
    needs_solver,
    shipped_optima,
)

Kind = Literal["proved optimum", "known optimum", "best known", "reference tour"]

_PLURALS = {
    "proved optimum": "proved optima",
    "known optimum": "known optima",
    "best known": "best known lengths, which may not be optimal",
    "reference tour": "reference tours, which may not be optimal",
}
_ROUNDING = 5.1e-5  # of a standard set that was saved with four decimals


class Reference(NamedTuple):
    length: float
    kind: Kind


def references(instances: Sequence[Instance]) -> list[Reference | None]:
    """Each instance's length from a table, else a computed one, else that of its own tour."""
    found = [own_reference(instance) for instance in instances]
    for positions, batch in group(instances):
        for row, reference in _computed(batch).items():
            instance = instances[positions[row]]
            if instance.optimum is None and not instance.is_constrained:
                found[positions[row]] = reference
    return found


def solver_reference(instance: Instance) -> Reference:
    """The length that fast-tsp finds, from the cache after the first time."""
    chains = Chains(instance)
    batch = chains.batch()
    length = cache_optima(batch if instance.is_constrained else batch._replace(fixed=None), True)
    return Reference(length.item() + chains.hidden_length(), "best known")


def own_reference(instance: Instance) -> Reference | None:
    """The optimum or the tour that came with an instance."""
    if instance.optimum is not None:
        return Reference(instance.optimum, "known optimum")
    if instance.reference_tour is None:
        return None
    return Reference(instance.length(instance.reference_tour), "reference tour")


def with_references(instances: Sequence[Instance]) -> list[Batch]:
    """Batches of one size and metric, with `optimum` where all their instances have a reference."""
    found, batches = references(instances), []
    for positions, batch in group(instances):
        lengths = [reference.length for at in positions if (reference := found[at])]
        complete = len(lengths) == len(positions)
        optimum = torch.tensor(lengths, dtype=torch.float64) if complete else None
        batches.append(batch._replace(optimum=optimum))
    return batches


def is_proved(batch: Batch) -> bool:
    return all(reference.kind == "proved optimum" for reference in _computed(batch).values())


def describe(found: Iterable[Reference | None]) -> str:
    """What a mean gap is measured to.

    >>> describe([Reference(3.8, "proved optimum")] * 2 + [None, Reference(426, "known optimum")])
    '2 proved optima and 1 known optimum'
    """
    counts = Counter(reference.kind for reference in found if reference)
    kinds = (kind for kind in get_args(Kind) if counts[kind])
    return " and ".join(f"{counts[k]} {k if counts[k] == 1 else _PLURALS[k]}" for k in kinds)


def _computed(batch: Batch) -> dict[int, Reference]:
    """By row: the cached optima, or the shipped ones of a batch that starts like a standard set."""
    if (cached := cached_optima(batch)) is not None:
        return _labelled(range(len(cached)), cached, needs_solver(batch))
    for split in get_args(Split) if batch.metric == EUCLIDEAN else ():
        optima = shipped_optima(split, batch.num_cities)[: len(batch.coords)]
        standard = standard_set(split, batch.num_cities, len(optima))
        same = ((batch.coords[: len(optima)] - standard).abs() < _ROUNDING).all(2).all(1)
        if same.any():
            is_unproved = batch.num_cities > MAX_SHIPPED_PROOFS
            return _labelled(np.flatnonzero(same).tolist(), optima[same], is_unproved)
    return {}


def _labelled(
    rows: Iterable[int], lengths: torch.Tensor, is_unproved: bool
) -> dict[int, Reference]:
    kind: Kind = "best known" if is_unproved else "proved optimum"
    return {row: Reference(x, kind) for row, x in zip(rows, lengths.tolist(), strict=True)}
