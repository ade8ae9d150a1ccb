"""The gradient's variance during training."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from tourgrad.analysis.gradients import gradient_sample
from tourgrad.networks import evaluating
from tourgrad.ranks import mean_over_ranks
from tourgrad.training.module import policy_module
from tourgrad.training.monitor import log_scalars


class GradientVariance(Callback):
    """Logs `train/gradient_variance`: that of the step's gradient, given its instances.

    It leaves the run's weights exactly as they would be without it.

    Args:
        every_n_steps: Steps between measurements.
        repeats: Gradients drawn for a measurement.
    """

    def __init__(self, every_n_steps: int = 100, repeats: int = 8) -> None:
        if every_n_steps < 1 or repeats < 2:
            raise ValueError("GradientVariance needs every_n_steps >= 1 and repeats >= 2")
        self.every_n_steps, self.repeats = every_n_steps, repeats

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        module = policy_module(pl_module)
        if module.progress.batches % (self.every_n_steps * trainer.accumulate_grad_batches):
            return
        estimator, policy = module.estimator, module.policy
        assert estimator is not None
        state, gradients = estimator.state_dict(), []
        with evaluating(policy), torch.enable_grad():
            for _repeat in range(self.repeats):
                gradients.append(gradient_sample(estimator, policy, outputs["draw"].objective))
                estimator.load_state_dict(state)
        variance = mean_over_ranks(torch.stack(gradients).var(0).sum())
        batches = trainer.world_size * trainer.accumulate_grad_batches
        log_scalars(trainer, {"train/gradient_variance": float(variance) / batches})
