"""The DataModule: an endless training stream, and fixed sets to evaluate on."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from tourgrad.arguments import Recorded
from tourgrad.formats import read_instances
from tourgrad.problems.tsp.instances import (
    MAX_CITIES,
    STANDARD_SEEDS,
    Batch,
    Instance,
    Layout,
    Split,
    group,
    random_instances,
    random_numbers,
    standard_set,
)
from tourgrad.problems.tsp.optima import cache_optima, cached_optima, shipped_optima
from tourgrad.seeds import Stream, derive

_log = logging.getLogger(__name__)

_DEFAULT_SET_SIZE = 1000
_PREDICT_CHUNK = 1024


class TSPDataModule(Recorded, LightningDataModule):
    """Random instances, or a user's own.

    Args:
        num_cities: Cities in an instance, or a range `[smallest, largest]`, from which each step
            draws one size, log-uniformly.
        grow_from: A curriculum: instances start with this many cities, and reach `num_cities` two
            thirds into the run.
        batch_size: Instances in a step, on each rank.
        steps_per_epoch: Batches between validations.
        layout: How random cities lie. `mixed` is three quarters uniform and one quarter clustered.
        val_size: Validation instances, of each end of a range of sizes. If unset: all of a file,
            or else those of the first 1,000 whose optima are shipped, or else 1,000.
        test_size: Test instances. If unset: all of a file, or else all whose optima are shipped,
            or else 1,000.
        train_file: Train on this file's instances instead of random ones.
        val_file: Validate on this file's instances.
        test_file: Test on this file's instances.
        predict_file: The instances that `Trainer.predict` solves.
        compute_optima: Prove and cache the optima that are not shipped, so as to report a gap.
    """

    def __init__(
        self,
        num_cities: int | tuple[int, int] = 20,
        grow_from: int | None = None,
        batch_size: int = 64,
        steps_per_epoch: int = 250,
        layout: Layout = "uniform",
        val_size: int | None = None,
        test_size: int | None = None,
        train_file: str | None = None,
        val_file: str | None = None,
        test_file: str | None = None,
        predict_file: str | None = None,
        compute_optima: bool = False,
    ) -> None:
        super().__init__()
        self._sizes = (num_cities, num_cities) if isinstance(num_cities, int) else num_cities
        if not 3 <= self._sizes[0] <= self._sizes[1] <= MAX_CITIES:
            raise ValueError(f"num_cities must ascend from 3 to {MAX_CITIES}, not {num_cities}")
        if grow_from is not None and (train_file or not 3 <= grow_from <= self._sizes[0]):
            raise ValueError("grow_from must be from 3 to num_cities, and needs random instances")
        counts = {"batch_size": batch_size, "steps_per_epoch": steps_per_epoch}
        for name, count in (counts | {"val_size": val_size, "test_size": test_size}).items():
            if count is not None and count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        self.num_cities, self.grow_from = num_cities, grow_from
        self.batch_size = batch_size
        self.steps_per_epoch = steps_per_epoch
        self.layout = layout
        self.val_size, self.test_size = val_size, test_size
        self.train_file, self.val_file, self.test_file = train_file, val_file, test_file
        self.predict_file = predict_file
        self.compute_optima = compute_optima
        files = filter(None, [train_file, val_file, test_file, predict_file])
        self._files = {file: read_instances(file) for file in dict.fromkeys(files)}
        self._own = [batch for _, batch in group(self._files[train_file])] if train_file else []
        if any(batch.num_cities < 3 for batch in self._own):
            raise ValueError(f"{train_file}: instances to train on need at least 3 cities")

    @property
    def largest_size(self) -> int:
        return max((batch.num_cities for batch in self._own), default=self._sizes[1])

    @property
    def _trainer(self) -> Any:
        assert self.trainer is not None
        return self.trainer

    def prepare_data(self) -> None:
        if self.compute_optima and not self._trainer.predicting:
            for batch in self._evaluation_set("test" if self._trainer.testing else "val"):
                if batch.optimum is None:
                    cache_optima(batch)

    def train_dataloader(self) -> "_TrainingStream":
        return _TrainingStream(self)

    def val_dataloader(self) -> "_Batches":
        return self._evaluation_loader("val")

    def test_dataloader(self) -> "_Batches":
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> "_Batches":
        if self.predict_file is None:
            raise ValueError("Trainer.predict needs TSPDataModule(predict_file=...)")
        instances: list[Instance] = self._files[self.predict_file]
        starts = range(0, len(instances), _PREDICT_CHUNK)
        return _Batches([instances[start : start + _PREDICT_CHUNK] for start in starts])

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        """Evaluation moves its instances piece by piece, which bounds the device's memory."""
        if self._trainer.training:
            return super().transfer_batch_to_device(batch, device, index)
        return batch

    def next_batch(self) -> Batch:
        """This rank's slice of the next global batch of the run."""
        trainer = self._trainer
        progress = trainer.lightning_module.progress
        first = progress.instances + trainer.global_rank * self.batch_size
        key = derive(progress.seed, Stream.INSTANCES)
        batch = self._draw(key, progress.batches, first, self.batch_size)
        if trainer.strategy.root_device.type == "cuda":  # so that the copy does not block
            return batch._replace(coords=batch.coords.pin_memory())
        return batch

    def held_out(self, version: int, count: int) -> list[Batch]:
        """This rank's share of `count` instances from a stream like the training one."""
        key = derive(self._trainer.lightning_module.progress.seed, Stream.HELD_OUT, version)
        starts = enumerate(range(0, count, 250))
        return self._shard(
            [self._draw(key, i, start, min(250, count - start)) for i, start in starts]
        )

    def _draw(self, key: int, number: int, first: int, count: int) -> Batch:
        """Batch `number` of a stream. Its size follows from the number, not from the rank."""
        size_generator = np.random.default_rng([key, number])
        if not self._own:
            low, high = self._sizes
            size = min(int(low * ((high + 1) / low) ** size_generator.random()), high)
            if self.grow_from is not None:
                grown = min(1.5 * self._trainer.lightning_module.fraction, 1)
                size = round(self.grow_from + (size - self.grow_from) * grown)
            return Batch(random_instances(key, first, count, size, self.layout))
        counts = np.array([len(batch.coords) for batch in self._own])
        pool = self._own[size_generator.choice(len(counts), p=counts / counts.sum())]
        picks = random_numbers([key, 0], first, count, blocks=1)[:, 0, 0]
        return pool.select((picks * len(pool.coords)).long())

    def _evaluation_loader(self, split: Split) -> "_Batches":
        batches = [
            batch if batch.optimum is not None else batch._replace(optimum=cached_optima(batch))
            for batch in self._evaluation_set(split)
        ]
        if any(batch.optimum is None for batch in batches):
            _log.info(f"The {split} set has no gap until --data.compute_optima=true proves it.")
            batches = [batch._replace(optimum=None) for batch in batches]
        return _Batches(self._shard(batches))

    def _evaluation_set(self, split: Split) -> list[Batch]:
        file, count = getattr(self, f"{split}_file"), getattr(self, f"{split}_size")
        if file:
            return [batch for _, batch in group(self._files[file][:count])]
        return [self._random_set(split, size, count) for size in sorted(set(self._sizes))]

    def _random_set(self, split: Split, size: int, count: int | None) -> Batch:
        if self.layout == "clustered":
            count = count or _DEFAULT_SET_SIZE
            coords = random_instances(STANDARD_SEEDS[split], 0, count, size, self.layout)
            return Batch(coords.double())
        optima = shipped_optima(split, size)
        most = _DEFAULT_SET_SIZE if split == "val" else len(optima)
        count = count or min(len(optima), most) or _DEFAULT_SET_SIZE
        optimum = optima[:count] if count <= len(optima) else None
        return Batch(standard_set(split, size, count), optimum=optimum)

    def _shard(self, batches: list[Batch]) -> list[Batch]:
        """Each instance goes to one rank, with no padding. A rank's share may be empty."""
        share = slice(self._trainer.global_rank, None, self._trainer.world_size)
        return [batch.select(share) for batch in batches]


class _TrainingStream:
    """An epoch of batches. Its position is the module's progress, which checkpoints hold."""

    def __init__(self, data: TSPDataModule) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        return (self.data.next_batch() for _ in range(len(self)))

    # Lightning takes a loader with these two methods for one that can resume.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class _Batches:
    """Ready batches, which Lightning would mistake for several loaders if they came as a list."""

    def __init__(self, batches: list[Any]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)
