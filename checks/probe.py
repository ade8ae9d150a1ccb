"""A callback that writes down what `gpu_check.py` wants to know of a fit."""

import itertools
import json
import statistics
import time
from pathlib import Path

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

FILE = "probe.json"


class Probe(Callback):
    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.times, self.gaps = [time.perf_counter()], []

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: object) -> None:
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step:
            self.gaps.append(float(trainer.callback_metrics["val/gap_percent"]))

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        seconds = [end - start for start, end in itertools.pairwise(self.times)]
        on_gpu = module.device.type == "cuda"
        found = {
            "device": module.device.type,
            "ranks": trainer.world_size,
            "gaps": self.gaps,
            "first_step_seconds": seconds[0],
            "step_seconds": statistics.median(seconds[1:]),
            "peak_gigabytes": torch.cuda.max_memory_reserved() / 1e9 if on_gpu else None,
        }
        if trainer.is_global_zero:
            Path(FILE).write_text(json.dumps(found))
