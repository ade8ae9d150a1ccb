"""The CVRP's instances for a Trainer: random ones, the standard sets, or a user's files."""

import dataclasses
import logging
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from tourgrad.batches import select, slices
from tourgrad.formats.cvrp import read_instances
from tourgrad.problems.cvrp.generation import Layout, random_instances
from tourgrad.problems.cvrp.instances import (
    MAX_CUSTOMERS,
    MAX_STANDARD_DEMAND,
    CVRPBatch,
    CVRPInstance,
    group,
    standard_capacity,
    standard_set,
)
from tourgrad.problems.cvrp.references import (
    cache_lengths,
    cached_lengths,
    references,
    shipped_lengths,
)
from tourgrad.problems.tsp.instances import Split
from tourgrad.training.data import Sizes
from tourgrad.training.file_data import FileDataModule, Files

_log = logging.getLogger(__name__)

_DEFAULT_SET_SIZE = 200


class CVRPDataModule(FileDataModule):
    """Random instances, or a user's own. Each `*_file` is a file, a folder or a list of them.

    Args:
        num_customers: Customers in a random instance, or a range `[smallest, largest]`, from which
            each step draws one size, log-uniformly. If unset, 20.
        grow_from: A curriculum: instances start with this many customers, and reach
            `num_customers` two thirds into the run.
        capacity: Of a vehicle. If unset, the standard one: 30, 40 and 50 for 20, 50 and 100
            customers, whose demands are 1 to 9.
        layout: `mixed` varies the places, the depot, the demands and the capacity of a third of the
            training instances.
        batch_size: Instances in a step, on each rank.
        steps_per_epoch: Batches between validations.
        val_size: Validation instances, of each end of a range of sizes. If unset: all of a
            file, or else 200.
        test_size: Test instances, which `Trainer.predict` also decodes. If unset: all of a file,
            or else 200.
        train_file: Train on these instances instead of random ones. Without `val_file`, a tenth of
            them, and at most 1,000, are held out to validate on.
        val_file: Validate on these instances.
        test_file: Test on these instances.
        file_capacity: Of the vehicles in those files, which a table needs. If unset, their own.
        compute_references: Solve by PyVRP, and cache, the instances that have no best known
            length, so as to report a gap.
    """

    def __init__(
        self,
        num_customers: int | tuple[int, int] | None = None,
        grow_from: int | None = None,
        capacity: int | None = None,
        layout: Layout = "uniform",
        batch_size: int = 64,
        steps_per_epoch: int = 250,
        val_size: int | None = None,
        test_size: int | None = None,
        train_file: Files = None,
        val_file: Files = None,
        test_file: Files = None,
        file_capacity: float | None = None,
        compute_references: bool = False,
    ) -> None:
        super().__init__(batch_size, steps_per_epoch, val_size, test_size)
        self._sizes = Sizes("num_customers", num_customers, grow_from, 3, MAX_CUSTOMERS)
        named = {"train": train_file, "val": val_file, "test": test_file}
        files = {use: given for use, given in named.items() if given}
        own = {use: read_instances(given, file_capacity) for use, given in files.items()}
        self._adopt(files, own, group)
        if train_file and layout != "uniform":
            raise ValueError("layout needs random instances")
        if file_capacity is not None and not files:
            raise ValueError("file_capacity describes files of instances, and none is given")
        if capacity is not None and capacity < MAX_STANDARD_DEMAND:
            raise ValueError(f"capacity {capacity} is below the largest random demand, 9")
        self.capacity, self.layout, self.compute_references = capacity, layout, compute_references

    def _draw_random(
        self, key: int, first: int, count: int, generator: np.random.Generator
    ) -> CVRPBatch:
        size = self._sizes.at(generator.random(), self.progress.fraction)
        return random_instances(key, first, count, size, self.layout, self.capacity)

    def _size_of(self, batch: CVRPBatch) -> int:
        return batch.num_customers

    def _fingerprint(self, instance: CVRPInstance) -> bytes:
        numbers = instance.coords.tobytes() + instance.demands.tobytes()
        return f"{instance.metric} {len(instance.demands)} {instance.capacity} ".encode() + numbers

    def prepare_data(self) -> None:
        """One process of each node computes the references, which the others then find cached."""
        if self.compute_references and self.trainer and not self.trainer.predicting:
            self._sets("test" if self.trainer.testing else "val")

    def evaluation_set(self, split: Split) -> list[CVRPBatch]:
        batches = self._sets(split)
        if self.trainer and any(batch.best_known is None for batch in batches):
            _log.info(f"The {split} set has no gap until --data.compute_references=true solves it.")
        elif self.trainer:
            _log.info(f"The {split} set's gap is to best known lengths, which may not be optimal.")
        most = self.evaluation_batch
        return [select(part, rows) for part in batches for rows in slices(len(part.coords), most)]

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()

    def _sets(self, split: Split) -> list[CVRPBatch]:
        if not (own := self._own_set(split)):
            sizes = self._random_sizes(split)
            return [self._with_references(self._standard(split, size)) for size in sizes]
        pairs = zip(own, references(own), strict=True)
        own = [dataclasses.replace(one, best_known=found and found.length) for one, found in pairs]
        return [self._with_references(batch) for _, batch in group(own)]

    def _standard(self, split: Split, size: int) -> CVRPBatch:
        count, lengths = self.sizes[split] or _DEFAULT_SET_SIZE, shipped_lengths(split, size)
        is_shipped = count <= len(lengths) and self.capacity in (None, standard_capacity(size))
        batch = standard_set(split, size, count, self.capacity)
        return batch._replace(best_known=lengths[:count] if is_shipped else None)

    def _with_references(self, batch: CVRPBatch) -> CVRPBatch:
        if batch.best_known is not None:
            return batch
        lengths = cache_lengths if self.compute_references else cached_lengths
        return batch._replace(best_known=lengths(batch))
