"""A command's Trainer, which gets the devices that were asked for or says why not."""

import os
import re
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import LearningRateFinder, ProgressBar
from pytorch_lightning.plugins.environments import ClusterEnvironment, LightningEnvironment

from tourgrad.cli.progress_bar import RunProgress
from tourgrad.runs import slurm


def build_trainer(settings: dict[str, Any], own_callbacks: list[Callback]) -> Trainer:
    if settings["barebones"]:
        raise ValueError("barebones would keep nothing of the run: leave it unset")
    if re.match("ddp_(spawn|fork|notebook)", str(settings["strategy"])):
        raise ValueError(f"the ranks of {settings['strategy']} cannot save on a signal: use ddp")
    settings["callbacks"] = [*listed(settings["callbacks"]), *own_callbacks]
    if any(isinstance(callback, LearningRateFinder) for callback in settings["callbacks"]):
        raise ValueError(
            "LearningRateFinder keeps a run from resuming: use Tuner.lr_find in Python"
        )
    has_bar = any(isinstance(callback, ProgressBar) for callback in settings["callbacks"])
    if settings["enable_progress_bar"] is not False and not has_bar:
        settings["callbacks"].append(RunProgress())
    if settings["accelerator"] == "auto" and not torch.cuda.is_available():
        settings["accelerator"] = "cpu"  # Apple's GPUs have no float64
    plugins, tasks = listed(settings["plugins"]), slurm.started_tasks()
    if tasks == 1 and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        if settings["num_nodes"] > 1 and "NODE_RANK" not in os.environ:
            raise ValueError("SLURM started one task: for several nodes, start the ranks with srun")
        settings["plugins"] = [*plugins, LightningEnvironment()]  # it starts the other ranks itself
    try:
        trainer = Trainer(**settings)
    except RuntimeError as error:  # as for SLURM's --ntasks
        raise ValueError(str(error)) from error
    if tasks and tasks > 1 and tasks != trainer.world_size:
        raise ValueError(
            f"SLURM started {tasks} tasks for {trainer.world_size} device(s): set "
            "--trainer.devices to the tasks of a node, and --trainer.num_nodes"
        )
    return trainer


def listed(given: Any) -> list[Any]:
    """An option that takes one thing or several."""
    return given if isinstance(given, list) else [given] if given else []
