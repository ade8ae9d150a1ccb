"""What the built-in problems' DataModules share: a user's files in place of random instances."""

import functools
import hashlib
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tourgrad.batches import count_instances, select
from tourgrad.problems.tsp.instances import Split, random_numbers
from tourgrad.training.data import Sizes, StreamDataModule

_log = logging.getLogger(__name__)

Files = str | list[str] | None

_HELD_OUT_SHARE = 10  # one instance in so many
_MOST_HELD_OUT = 1000


class FileDataModule(StreamDataModule):
    """Trains on the instances of a file if it is given one, and else on random ones."""

    _sizes: Sizes

    @abstractmethod
    def _draw_random(self, key: int, first: int, count: int, generator: np.random.Generator) -> Any:
        """As `draw`. The `generator` is the same on each rank, and so chooses the size."""

    @abstractmethod
    def _size_of(self, batch: Any) -> int:
        """The length of its sequences."""

    @abstractmethod
    def _fingerprint(self, instance: Any) -> bytes:
        """All that matters of an instance."""

    def _adopt(
        self, files: Mapping[str, Files], own: dict[str, list[Any]], group: Callable[..., Any]
    ) -> None:
        """Take the instances that were read for each use. `group` batches those that are alike."""
        self._paths, self._own = {use: str(given) for use, given in files.items()}, own
        if "train" in own and self._sizes.grow_from is not None:
            raise ValueError("grow_from needs random instances")
        if "train" in own and "val" not in own:
            own["train"], own["val"] = _hold_out(own["train"], self.sizes["val"])
            self._paths["val"] = self._paths["train"]
        self._pools = [batch for _, batch in group(own.get("train", []))]
        if any(self._size_of(batch) < 3 for batch in self._pools):
            raise ValueError(f"{files['train']}: instances to train on need at least 3 cities")

    @property
    def has_test_set(self) -> bool:
        """Random instances stand in for a user's own only if their size was asked for."""
        return "test" in self._own or "train" not in self._own or self._sizes.is_given

    @property
    def largest_size(self) -> int:
        return max(map(self._size_of, self._pools), default=self._sizes.high)

    def draw(self, key: int, number: int, first: int, count: int) -> Any:
        """The size follows from the batch's number, so that it is the same on each rank."""
        generator = np.random.default_rng([key, number])
        if not self._pools:
            return self._draw_random(key, first, count, generator)
        counts = np.array(list(map(count_instances, self._pools)))
        pool = generator.choice(len(counts), p=counts / counts.sum())
        picks = random_numbers([key, 0], first, count, blocks=1)[:, 0, 0]
        return select(self._pools[pool], (picks * int(counts[pool])).long())

    def _own_set(self, split: Split) -> list[Any]:
        return self._own.get(split, [])[: self.sizes[split]]

    def _random_sizes(self, split: Split) -> list[int]:
        if split == "test" and not self.has_test_set:
            raise ValueError(
                "training is on your own instances: name those to test on as test_file, or the "
                f"size of random ones as {self._sizes.name}"
            )
        return self._sizes.ends

    def state_dict(self) -> dict[str, Any]:
        return self._digests

    @functools.cached_property
    def _digests(self) -> dict[str, list[str]]:
        uses = (use for use in ("train", "val") if use in self._own)
        return {use: [self._paths[use], self._digest(use)] for use in uses}

    def _digest(self, use: str) -> str:
        return hashlib.sha256(b"".join(map(self._fingerprint, self._own[use]))).hexdigest()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer and self.trainer.state.fn == "fit":
            self.check_same_files(state_dict)

    def check_same_files(self, saved: dict[str, Any]) -> None:
        """Refuse to go on with files that have changed under the same name."""
        for use, (path, digest) in self.state_dict().items():
            if use in saved and saved[use][0] == path and saved[use][1] != digest:
                raise ValueError(
                    f"{path} holds other instances than when the run was saved: put them back, or "
                    "start a new run with --init_weights"
                )


def _hold_out(instances: list[Any], most: int | None) -> tuple[list[Any], list[Any]]:
    """Instances to train on and to validate on. A file of few keeps all for both."""
    count = len(instances) // _HELD_OUT_SHARE
    if not count:
        _log.info(f"Validating on the {len(instances)} training instance(s): too few to hold out.")
        return instances, instances
    if most is not None and most >= len(instances):
        raise ValueError(
            f"val_size {most} would leave none of {len(instances)} instances to train on"
        )
    count = most or min(count, _MOST_HELD_OUT)
    _log.info(f"Holding out {count} of the {len(instances)} training instances to validate on.")
    held = set(np.linspace(0, len(instances), count, endpoint=False).astype(int).tolist())
    rest = [one for i, one in enumerate(instances) if i not in held]
    return rest, [instances[i] for i in sorted(held)]
