"""Keeps a draw for all the updates that it serves, also across a resume."""

import dataclasses
from abc import ABC
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from lightning_utilities import apply_to_collection
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from tourgrad.estimators import Draw, Objective
from tourgrad.estimators.base import Task
from tourgrad.ranks import gather, rank, world_size

Saved = dict[str, Any]


class _Kept(NamedTuple):
    draw: Draw
    due: range  # the steps that it has yet to serve


class Replay:
    """While the gradient accumulates, each of a step's batches has a draw of its own."""

    def __init__(self, of_each_rank: list[list[Saved]] | None = None) -> None:
        """A run that is resumed on another number of ranks draws afresh."""
        self._kept: list[_Kept] = []
        fits = of_each_rank and len(of_each_rank) == world_size()
        self._saved = of_each_rank[rank()] if of_each_rank and fits else []

    def keep(self, draw: Draw, steps: range) -> None:
        if steps:
            self._kept.append(_Kept(draw, steps))

    def take(self, step: int) -> Draw | None:
        """A draw that is due in this step, if one is left."""
        if not self._kept or self._kept[0].due.start > step:
            return None
        draw, due = self._kept.pop(0)
        self.keep(draw, range(step + 1, step + len(due)))
        return draw

    def restore(self, like: Any, task: Task, device: torch.device) -> None:
        """A checkpoint has no classes, so rebuilding its batches takes one `like` them."""
        while self._saved:
            saved = move_data_to_device(self._saved.pop(0), device)
            if len(parts := saved["batch"]) == len(_parts(like)):
                batch = apply_to_collection(like, _Part, lambda _, left: next(left), iter(parts))
                draw = Draw(Objective(batch, task, saved["alpha"]), *saved["sample"])
                draw.raw_cost = saved["raw_cost"]
                self.keep(draw, range(*saved["due"]))

    def state(self) -> list[list[Saved]]:
        """All ranks' draws, less those whose batch holds more than tensors and plain values."""
        plain = Tensor | str | int | float | None
        own = [
            move_data_to_device(saved, torch.device("cpu"))
            for saved in (*self._saved, *map(_to_save, self._kept))
            if all(isinstance(part, plain) for part in saved["batch"])
        ]
        return gather(own)


def _to_save(kept: _Kept) -> Saved:
    draw = kept.draw
    return {
        "batch": _parts(draw.objective.batch),
        "alpha": draw.objective.alpha,
        "sample": [draw.sequences, draw.log_prob, draw.threshold],
        "raw_cost": draw.raw_cost,
        "due": [kept.due.start, kept.due.stop],
    }


class _Part(ABC):  # noqa: B024
    """Anything in a batch that is no container."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return not (issubclass(kind, list | tuple | Mapping) or dataclasses.is_dataclass(kind))


def _parts(batch: Any) -> list[Any]:
    found: list[Any] = []
    apply_to_collection(batch, _Part, found.append)
    return found
