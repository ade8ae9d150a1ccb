"""Held-out instances for an estimator, where the training data is a user's own DataLoader."""

from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.utilities import CombinedLoader

from tourgrad.batches import select, tensors_in


def from_validation(trainer: Trainer, count: int) -> list[Any]:
    """This rank's share of the first `count` validation instances."""
    if trainer.val_dataloaders is None:
        raise ValueError(
            "the estimator needs held-out instances: train from a tourgrad DataModule, or give "
            "the Trainer a validation loader for each epoch"
        )
    batches, left = [], -(-count // trainer.world_size)
    for batch, *_ in CombinedLoader(trainer.val_dataloaders, "sequential"):
        batches.append(select(batch, slice(left)))
        left -= len(tensors_in(batch)[0])
        if left <= 0:
            break
    return batches
