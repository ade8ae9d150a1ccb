"""The TSP's instances for a Trainer: random ones, the standard sets, or a user's files."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from tourgrad.batches import slices
from tourgrad.formats import read_sets
from tourgrad.problems.tsp.instances import (
    MAX_CITIES_AT_ONCE,
    STANDARD_SEEDS,
    Batch,
    Instance,
    Layout,
    Split,
    group,
    random_instances,
    standard_set,
)
from tourgrad.problems.tsp.optima import cache_optima, cached_optima, shipped_optima
from tourgrad.problems.tsp.references import describe, is_proved, references, with_references
from tourgrad.problems.tsp.regions import random_regions
from tourgrad.training.data import Sizes, loader_of
from tourgrad.training.file_data import FileDataModule, Files

_log = logging.getLogger(__name__)

_DEFAULT_SET_SIZE = 1000
_LARGEST_REGION = 64
_PREDICT_CHUNK = 1024


class Unsolved:
    """Instances to predict, in a box that Lightning does not take apart."""

    def __init__(self, instances: Sequence[Instance]) -> None:
        self.instances = instances


class TSPDataModule(FileDataModule):
    """Random instances, or a user's own. Each `*_file` is a file, a folder or a list of them.

    Args:
        num_cities: Cities in a random instance, or a range `[smallest, largest]`, from which each
            step draws one size, log-uniformly. If unset, 20.
        grow_from: A curriculum: instances start with this many cities, and reach `num_cities` two
            thirds into the run.
        batch_size: Instances in a step, on each rank.
        steps_per_epoch: Batches between validations.
        layout: How random cities lie. `mixed` is three quarters uniform and one quarter clustered.
        val_size: Validation instances, of each end of a range of sizes. If unset: all of a file,
            or else those of the first 1,000 whose optima are shipped, or else 1,000, and above 100
            cities fewer, by the square of the size.
        test_size: Test instances. If unset: all of a file, or else all whose optima are shipped,
            or else 1,000.
        train_file: Train on these instances instead of random ones. Without `val_file`, a tenth of
            them, and at most 1,000, are held out to validate on.
        val_file: Validate on these instances.
        test_file: Test on these instances.
        predict_file: The instances that `Trainer.predict` solves.
        compute_optima: Prove and cache the optima that are not shipped, so as to report a gap.
            Above 300 cities, fast-tsp gives best known lengths instead.
        columns: The coordinates' columns in a table, as `X,Y`: names, or numbers from 1.
        optima: A table of the instances' names and known optimal lengths, as TSPLIB's.
        regions: The share of steps that train on regions of larger tours, of up to 64 cities, which
            teach a policy fixed edges.
    """

    def __init__(
        self,
        num_cities: int | tuple[int, int] | None = None,
        grow_from: int | None = None,
        batch_size: int = 64,
        steps_per_epoch: int = 250,
        layout: Layout = "uniform",
        val_size: int | None = None,
        test_size: int | None = None,
        train_file: Files = None,
        val_file: Files = None,
        test_file: Files = None,
        predict_file: Files = None,
        compute_optima: bool = False,
        columns: str | None = None,
        optima: str | None = None,
        regions: float = 0.0,
    ) -> None:
        super().__init__(batch_size, steps_per_epoch, val_size, test_size)
        self._sizes = Sizes("num_cities", num_cities, grow_from, 3, MAX_CITIES_AT_ONCE)
        if not 0 <= regions <= 1 or (regions and train_file):
            raise ValueError("regions must be from 0 to 1, and needs random instances")
        self.layout, self.compute_optima, self.regions = layout, compute_optima, regions
        named = {"train": train_file, "val": val_file, "test": test_file, "predict": predict_file}
        files = {use: given for use, given in named.items() if given}
        if (columns or optima) and not files:
            raise ValueError("columns and optima describe files of instances, and none is given")
        own = read_sets(files, columns, optima)
        for use in own.keys() - {"predict"}:
            _check_plain(own[use], use)
        self._adopt(files, own, group)

    def _draw_random(
        self, key: int, first: int, count: int, generator: np.random.Generator
    ) -> Batch:
        quantile, is_regions = generator.random(), generator.random() < self.regions
        sizes = self._sizes.capped(_LARGEST_REGION) if is_regions else self._sizes
        size = sizes.at(quantile, self.progress.fraction)
        if is_regions:
            return random_regions(key, first, count, size, self.layout)
        return Batch(random_instances(key, first, count, size, self.layout))

    def _size_of(self, batch: Batch) -> int:
        return batch.num_cities

    def _fingerprint(self, instance: Instance) -> bytes:
        return f"{instance.metric} {len(instance.coords)}".encode() + instance.coords.tobytes()

    def prepare_data(self) -> None:
        """One process of each node proves the optima, which the others then find cached."""
        if self.trainer and not self.trainer.predicting:
            self._prove("test" if self.trainer.testing else "val")

    def _prove(self, split: Split) -> None:
        if not self.compute_optima:
            return
        own = self._own_set(split)
        if own and all(found and found.kind != "reference tour" for found in references(own)):
            return
        for batch in [batch for _, batch in group(own)] or self._random_sets(split):
            if batch.optimum is None:
                cache_optima(batch)

    def evaluation_set(self, split: Split) -> list[Batch]:
        self._prove(split)
        own = self._own_set(split)
        batches = with_references(own) if own else self._random_sets(split)
        if self.trainer and any(batch.optimum is None for batch in batches):
            known = len(list(itertools.takewhile(bool, references(own))))
            shorter = f", or --data.{split}_size={known} keeps to the known ones" * bool(known)
            _log.info(
                f"The {split} set has no gap until --data.compute_optima=true proves it{shorter}."
            )
        elif self.trainer and own:
            _log.info(f"The {split} set's gap is to {describe(references(own))}.")
        elif self.trainer and not all(map(is_proved, batches)):
            _log.info(f"The {split} set's gap is to best known lengths, which may not be optimal.")
        most = self.evaluation_batch
        return [batch.select(rows) for batch in batches for rows in slices(len(batch.coords), most)]

    def _random_sets(self, split: Split) -> list[Batch]:
        return [self._random_set(split, size) for size in self._random_sizes(split)]

    def _random_set(self, split: Split, size: int) -> Batch:
        count, usual = self.sizes[split], _DEFAULT_SET_SIZE
        if split == "val" and size > 100:  # so that validation takes less time than training
            usual = max(200 * 100**2 // size**2, 4)
        if self.layout == "clustered":
            count = count or usual
            coords = random_instances(STANDARD_SEEDS[split], 0, count, size, self.layout).double()
            return Batch(coords, optimum=cached_optima(Batch(coords)))
        optima = shipped_optima(split, size)
        most = usual if split == "val" else len(optima)
        count = count or min(len(optima), most) or usual
        batch = Batch(standard_set(split, size, count))
        return batch._replace(
            optimum=optima[:count] if count <= len(optima) else cached_optima(batch)
        )

    def predict_dataloader(self) -> DataLoader[Any]:
        if "predict" not in self._own:
            raise ValueError("Trainer.predict needs TSPDataModule(predict_file=...)")
        instances = self._own["predict"]
        return loader_of([Unsolved(instances[at]) for at in slices(len(instances), _PREDICT_CHUNK)])


def _check_plain(instances: list[Instance], use: str) -> None:
    for instance in instances:
        if instance.is_constrained:
            raise ValueError(f"{instance.file} has fixed edges, which only solve and predict take")
        if use == "train" and len(instance.coords) > MAX_CITIES_AT_ONCE:
            raise ValueError(f"{instance.file} has over {MAX_CITIES_AT_ONCE} cities to train on")
