"""Drops each update whose gradient is not finite, with any optimiser."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_warn
from torch import nn

from tourgrad.training.optimizer import MuonAdam, split_weights
from tourgrad.training.progress import Progress, is_ending, is_log_step

_MOST_IN_A_ROW = 50


class Guard(Callback):
    """Leaves the weights and the optimiser's state whole, and stops a run that learns nothing.

    `MuonAdam` drops the update on the device. For another optimiser, each step waits for it.
    """

    def __init__(self, policy: nn.Module, progress: Progress) -> None:
        self.policy, self.progress = policy, progress
        self.grad_norm = torch.zeros(())  # the policy's, before clipping
        self._skipped = self._in_a_row = torch.zeros(())

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        parts = split_weights(optimizer, self.policy)
        norms = [nn.utils.get_total_norm([p.grad for p in part], foreach=True) for part in parts]
        self.grad_norm = norms[0]
        skip = (~(norms[0] + norms[1]).isfinite()).float()
        self._skipped, self._in_a_row = self._skipped + skip, (self._in_a_row + 1) * skip
        if isinstance(optimizer, MuonAdam):
            optimizer.skip = skip
        elif skip:
            optimizer.zero_grad()  # torch's optimisers leave a weight without a gradient alone

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if not is_log_step(trainer, self.progress):
            return
        self._report(trainer)
        in_a_row, steps = int(self._in_a_row), trainer.global_step
        never = is_ending(trainer, self.progress) and self.progress.skipped_updates == steps > 0
        if never or in_a_row >= _MOST_IN_A_ROW:
            raise ValueError(
                f"the last {steps if never else in_a_row} updates were all skipped, since their "
                "gradients were not finite: check the cost and the policy, or lower the rate"
            )

    def on_save_checkpoint(self, trainer: Trainer, *_: Any) -> None:
        self._report(trainer)

    def _report(self, trainer: Trainer) -> None:
        if skipped := int(self._skipped):
            self.progress.skipped_updates += skipped
            self._skipped = torch.zeros(())
            rank_zero_warn(
                f"Skipped {skipped} non-finite update(s) up to step {trainer.global_step}."
            )
