"""The DataModule: an endless training stream, and fixed sets to evaluate on."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler

from tourgrad.arguments import Recorded
from tourgrad.batches import select, tensors_in
from tourgrad.problems.base import Problem
from tourgrad.ranks import rank, world_size
from tourgrad.seeds import Stream, derive
from tourgrad.training.progress import Progress

DEFAULT_SIZE = 20


class Sizes:
    """The sizes of random instances: one or a range, perhaps grown into from a smaller one."""

    def __init__(
        self,
        name: str,
        sizes: int | tuple[int, int] | None,
        grow_from: int | None,
        least: int,
        most: int,
    ) -> None:
        self.name, self.is_given = name, sizes is not None
        self.low, self.high = np.broadcast_to(DEFAULT_SIZE if sizes is None else sizes, 2).tolist()
        if not least <= self.low <= self.high <= most:
            raise ValueError(f"{name} must ascend from {least} to {most}, not {sizes}")
        if grow_from is not None and not least <= grow_from <= self.low:
            raise ValueError(f"grow_from must be from {least} to {name}")
        self.grow_from, self.ends = grow_from, sorted({self.low, self.high})

    def capped(self, most: int) -> Sizes:
        capped = copy.copy(self)
        capped.low, capped.high = min(self.low, most), min(self.high, most)
        capped.grow_from = self.grow_from and min(self.grow_from, most)
        return capped

    def at(self, quantile: float, fraction: float) -> int:
        """A size of the log-uniform range, when a `fraction` of the run has passed."""
        size = min(int(self.low * ((self.high + 1) / self.low) ** quantile), self.high)
        if self.grow_from is None:
            return size
        return round(self.grow_from + (size - self.grow_from) * min(1.5 * fraction, 1))


class StreamDataModule(Recorded, LightningDataModule, ABC):
    """Each training batch follows from the seed and a counter, so a resumed run repeats exactly."""

    evaluation_batch = 250  # instances, over all ranks

    def __init__(
        self, batch_size: int, steps_per_epoch: int, val_size: int | None, test_size: int | None
    ) -> None:
        super().__init__()
        counts = {"batch_size": batch_size, "steps_per_epoch": steps_per_epoch}
        for name, count in (counts | {"val_size": val_size, "test_size": test_size}).items():
            if count is not None and count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        self.batch_size, self.steps_per_epoch = batch_size, steps_per_epoch
        self.sizes = {"val": val_size, "test": test_size}
        self.progress, self._follows, self._period = Progress(torch.initial_seed()), False, 0

    @abstractmethod
    def draw(self, key: int, number: int, first: int, count: int) -> Any:
        """Part of batch `number` of the stream `key`: `count` instances, from the `first` on."""

    @abstractmethod
    def evaluation_set(self, split: Literal["val", "test"]) -> list[Any]:
        """Batches of at most `evaluation_batch` instances, the same on each rank."""

    @property
    def largest_size(self) -> int:
        """The most first tokens that `MultiStart` can force, which a budget of tours must know."""
        raise ValueError("give the estimator a k")

    def follow(self, progress: Progress, period: int = 0) -> None:
        """Take the stream's position from a run. With a `period`, repeat so many batches."""
        self.progress, self._follows, self._period = progress, True, period

    def stop_following(self) -> None:
        self.progress, self._follows, self._period = dataclasses.replace(self.progress), False, 0

    def next_batch(self) -> Any:
        """This rank's slice of the next global batch."""
        number, first = self.progress.batches, self.progress.instances
        if self._period:
            number %= self._period
            first = number * self.batch_size * world_size()
        if not self._follows:
            self.progress.count(self.batch_size * world_size())
        key = derive(self.progress.seed, Stream.INSTANCES)
        batch = self.draw(key, number, first + rank() * self.batch_size, self.batch_size)
        if self.trainer and self.trainer.strategy.root_device.type == "cuda":
            return apply_to_collection(batch, torch.Tensor, torch.Tensor.pin_memory)  # no waiting
        return batch

    def held_out(self, version: int, count: int) -> list[Any]:
        """This rank's share of `count` instances from a stream like the training one."""
        return _share(self.take(derive(self.progress.seed, Stream.HELD_OUT, version), count))

    def take(self, key: int, count: int) -> list[Any]:
        """The first `count` instances of the stream `key`, in batches to evaluate."""
        most = self.evaluation_batch
        starts = enumerate(range(0, count, most))
        return [self.draw(key, i, first, min(most, count - first)) for i, first in starts]

    def first_validation_batch(self, count: int) -> Any:
        resized = copy.copy(self)
        resized.sizes, resized.evaluation_batch = {"val": count}, count
        return resized.evaluation_set("val")[0]

    def train_dataloader(self) -> Epoch:
        return Epoch(self)

    def val_dataloader(self) -> DataLoader[Any]:
        return loader_of(_share(self.evaluation_set("val")))

    def test_dataloader(self) -> DataLoader[Any]:
        return loader_of(_share(self.evaluation_set("test")))


class ProblemDataModule(StreamDataModule):
    """The random instances of any problem.

    Args:
        problem: Draws the instances.
        batch_size: Instances in a step, on each rank.
        steps_per_epoch: Batches between validations.
        val_size: Validation instances, which are the same for every seed.
        test_size: Test instances, which `Trainer.predict` also decodes.
    """

    def __init__(
        self,
        problem: Problem,
        batch_size: int = 64,
        steps_per_epoch: int = 250,
        val_size: int = 1000,
        test_size: int = 1000,
    ) -> None:
        super().__init__(batch_size, steps_per_epoch, val_size, test_size)
        self.problem = problem
        once, again = (tensors_in(self.draw(0, 0, 0, 2)) for _ in range(2))
        if not once or not all(map(torch.equal, once, again, strict=False)):
            raise ValueError(
                f"{problem.name}.instances must return tensors that depend only on torch's "
                "global generator, or no run could be repeated or resumed"
            )

    def draw(self, key: int, number: int, first: int, count: int) -> Any:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(derive(key, Stream.INSTANCES, first))
            return self.problem.instances(count)

    def evaluation_set(self, split: Literal["val", "test"]) -> list[Any]:
        return self.take(derive(0, Stream.EVALUATION, split == "test"), self.sizes[split] or 0)

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()


class Epoch:
    """The next `steps_per_epoch` batches of a stream."""

    def __init__(self, data: StreamDataModule) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        return (self.data.next_batch() for _ in range(len(self)))

    # These tell Lightning that it can resume. Its position is in the run's progress.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def loader_of(batches: Sequence[Any]) -> DataLoader[Any]:
    """Yields all the batches on every rank: Lightning's own sampler would pad them with repeats."""
    every: DistributedSampler[Any] = DistributedSampler(batches, 1, rank=0, shuffle=False)  # type: ignore[arg-type]
    return DataLoader(batches, batch_size=None, sampler=every, collate_fn=_as_it_is)  # type: ignore[arg-type]


def _as_it_is(batch: Any) -> Any:
    return batch


def _share(batches: list[Any]) -> list[Any]:
    """Each instance goes to one rank. A rank's share may be empty."""
    return [select(batch, slice(rank(), None, world_size())) for batch in batches]
