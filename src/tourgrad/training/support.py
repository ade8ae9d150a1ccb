"""What a Trainer or a policy may bring that would go wrong in silence, and is refused by name."""

import torch
from pytorch_lightning import Trainer, callbacks, strategies
from torch import nn

from tourgrad.estimators import Estimator
from tourgrad.functional import Autoregressive
from tourgrad.networks import trained_weights
from tourgrad.training.progress import callbacks_of

_CALLBACKS: dict[type[callbacks.Callback], str] = {
    callbacks.StochasticWeightAveraging: "it averages only after the last checkpoint and "
    "validation. Use WeightAveraging or EMAWeightAveraging",
    callbacks.ModelPruning: "a pruned policy's checkpoints could not be loaded",
    callbacks.BatchSizeFinder: "a batch that fills the memory changes what a step learns. "
    "Set batch_size",
    callbacks.BaseFinetuning: "weights that thaw in mid-run would miss DDP and the schedule",
}
_SHARDED = (strategies.FSDPStrategy, strategies.DeepSpeedStrategy, strategies.ModelParallelStrategy)
_PRECISIONS = ("32-true", "64-true", "bf16-mixed", "16-mixed")


def check_devices(trainer: Trainer) -> None:
    if trainer.strategy.root_device.type == "mps":
        raise ValueError("Apple's GPUs have no float64: set the Trainer's accelerator to cpu")
    if (asked := trainer.num_devices * trainer.num_nodes) != trainer.world_size:
        raise ValueError(
            f"{asked} devices were asked for, but {trainer.world_size} rank(s) started: "
            "under SLURM, start a task for each device with srun"
        )
    if isinstance(trainer.strategy, _SHARDED):
        raise ValueError(f"{type(trainer.strategy).__name__} is not supported: use strategy ddp")
    if trainer.precision not in _PRECISIONS:
        raise ValueError(
            f"precision {trainer.precision} is too coarse for probabilities: use bf16-mixed"
        )


def check_callbacks(trainer: Trainer) -> None:
    for kind, reason in _CALLBACKS.items():
        if found := callbacks_of(trainer, kind):
            raise ValueError(f"{type(found[0]).__name__} is not supported: {reason}")
    by_epochs = trainer.max_epochs not in (None, -1)
    if by_epochs and callbacks_of(trainer, callbacks.GradientAccumulationScheduler):
        raise ValueError(
            "GradientAccumulationScheduler hides how many steps the epochs have, which the "
            "schedules need: end the run by max_steps or max_time"
        )


def check_resuming_callbacks(trainer: Trainer) -> None:
    if callbacks_of(trainer, callbacks.LearningRateFinder):
        raise ValueError("LearningRateFinder would start the run again: resume without it")


def check_scored_share(estimator: Estimator, share: float) -> None:
    if estimator.scores_every_step and share < 1:
        raise ValueError(f"{type(estimator).__name__} scores every step: set scored_share to 1")


def check_optimizer(trainer: Trainer, auxiliary: nn.Module) -> None:
    (optimizer,) = trainer.optimizers
    trained = {weight for group in optimizer.param_groups for weight in group["params"]}
    if not trained.issuperset(trained_weights(auxiliary)):
        raise ValueError("the optimiser lacks the estimator's network: give it self.parameters()")
    if trainer.precision == "16-mixed" and optimizer.defaults.get("fused"):
        raise ValueError("a fused optimiser hides the gradient's norm in 16-mixed: use bf16-mixed")


@torch.no_grad()
def check_distribution(distribution: object, name: str) -> None:
    """Refuse what would give a wrong gradient: scoring other than what was sampled from."""
    if not isinstance(distribution, Autoregressive):
        raise ValueError(f"{name} returned a {type(distribution).__name__}, not an Autoregressive")
    sequences, log_prob, _ = distribution.sample(2)
    difference = (distribution.log_prob(sequences) - log_prob).abs()
    if (difference > 0.02 + 0.002 * log_prob.abs()).any():
        raise ValueError(
            f"{name} scores sequences with other probabilities than it samples them with: "
            "keep dropout and other noise out of the distribution's steps"
        )
