"""Callbacks that observe or disturb the ranks of a real `tourgrad fit` process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import torch
from helpers import TINY_RUN
from pytorch_lightning import Callback

UNFINISHED = 75


def command(run_dir, *arguments, ranks=1, launcher=(), recipe=TINY_RUN):
    observer = "--trainer.callbacks=[cluster.Observer]"
    fit = ["-m", "tourgrad", "fit", *recipe, observer, f"--trainer.devices={ranks}"]
    return [sys.executable, *launcher, *fit, f"--run_dir={run_dir}", *arguments]


def fit(run_dir, *arguments, ranks=1, status=0, recipe=TINY_RUN, **environment):
    """Returns once every rank has closed its output, so a rank that hangs fails the test."""
    result = subprocess.run(
        command(run_dir, *arguments, ranks=ranks, recipe=recipe),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert result.returncode == status if status is not None else result.returncode, result.stderr
    return result.stdout + result.stderr


def observed(run_dir, rank):
    return torch.load(f"{run_dir}.rank{rank}.pt", weights_only=True)


class Observer(Callback):
    """Saves what a rank saw. `DISTURB="rank step what"` signals or crashes a rank in that step."""

    def __init__(self):
        self.seen = {"instances": [], "tours": [], "noise": []}

    def on_train_batch_start(self, trainer, module, *_):
        rank, step, what = os.environ.get("DISTURB", "-1 0 nothing").split()
        if (trainer.global_rank, trainer.global_step + 1) == (int(rank), int(step)):
            if what == "crash":
                raise ZeroDivisionError
            os.kill(os.getpid(), getattr(signal, what))

    def on_train_start(self, trainer, module):
        import tourgrad.runs.signals

        tourgrad.runs.signals._SECONDS_BETWEEN_POLLS = 0  # stop at the very step
        Path(f"{trainer.default_root_dir}.started").touch()

    def on_before_optimizer_step(self, trainer, module, optimizer):
        grads = [param.grad for param in module.policy.parameters() if param.requires_grad]
        self.seen.setdefault("gradient", torch.cat([grad.flatten() for grad in grads]))

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if outputs["draw"].objective.batch is batch:  # and not an earlier one, used again
            self.seen["instances"].append(getattr(batch, "coords", batch))
        self.seen["tours"].append(outputs["draw"].tours)
        self.seen.setdefault("alpha", []).append(outputs["draw"].objective.alpha)
        self.seen["noise"].append(torch.rand(()))
        self.seen.setdefault("threshold", []).append(outputs["draw"].threshold)

    def on_train_end(self, trainer, module):
        self.seen |= {"weights": module.state_dict(), "estimator": module.estimator.state_dict()}
        torch.save(self.seen, f"{trainer.default_root_dir}.rank{trainer.global_rank}.pt")
