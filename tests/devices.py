"""Runs the real commands on the simulated device or on a GPU, in a process kept for that."""

import contextlib
import gc
import io
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import second_device
import torch
from pytorch_lightning import Callback

from tourgrad.cli import main

SIMULATED, GPU = f"{second_device.NAME}:0", "cuda:0"
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

_WATCHED = range(2, 4)  # the batches before these set things up


class Device(contextlib.AbstractContextManager):
    def __init__(self, name):
        self.name = name
        self._worker = ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), initializer=_start, initargs=(name,)
        )

    def __exit__(self, *_):
        self._worker.shutdown()

    def call(self, function, *arguments):
        """`function(*arguments)` in the worker, which fails unless that uses the device."""
        here = Path.cwd(), dict(os.environ), self.name
        return self._worker.submit(_call, *here, function, arguments).result()

    def tourgrad(self, command, *arguments):
        """Run a command on this device, and return its standard output."""
        if command in ("fit", "validate", "test"):
            settings = trainer_options(
                self.name, lambda cls: f"{{class_path: {cls.__module__}.{cls.__name__}}}"
            )
            options = [f"--trainer.{key}={value}" for key, value in settings.items()]
        else:
            options = [f"--device={self.name}"]
        return self.call(_command, command, *map(str, arguments), *options)

    def watch(self, *arguments):
        """Fit for a few steps. Returns a step's operator `calls`, `waits` and peak `bytes`."""
        steps = _WATCHED.stop + 1
        self.tourgrad(
            "fit",
            *arguments,
            f"--trainer.max_steps={steps}",
            "--trainer.log_every_n_steps=50",
            "--trainer.callbacks+=devices.Watch",
        )
        return json.loads(Path("watched.json").read_text())


class Watch(Callback):
    """Counts over whole steps, from one batch's start to another's. On a GPU, a wait raises."""

    def on_train_batch_start(self, trainer, module, batch, index):
        if module.device.type == "cuda":
            is_watched = index in _WATCHED and not trainer.current_epoch  # a run's end does read
            torch.cuda.set_sync_debug_mode("error" if is_watched else "default")
        if index == _WATCHED.start:
            self.calls, self.waits = second_device.calls.copy(), second_device.waits.copy()
            gc.collect()
            self.bytes = second_device.memory["peak"] = second_device.memory["now"]
        if index == _WATCHED.stop:
            calls = (second_device.calls - self.calls).total() / len(_WATCHED)
            waits, peak = second_device.waits - self.waits, second_device.memory["peak"]
            counts = {"calls": calls, "waits": waits, "bytes": peak - self.bytes}
            Path("watched.json").write_text(json.dumps(counts))

    def on_exception(self, trainer, module, exception):
        if module.device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")


def trainer_options(name, build=lambda cls: cls()):
    """What puts a Trainer on the device `name`."""
    if name != SIMULATED:
        return {"accelerator": torch.device(name).type, "devices": 1}
    classes = {"accelerator": second_device.Accelerator, "strategy": second_device.Strategy}
    return {key: build(cls) for key, cls in classes.items()} | {"inference_mode": False}


def _start(name):
    torch.set_num_threads(1)
    if name == SIMULATED:
        second_device.start()


def _work_done(name):
    if name == SIMULATED:
        return second_device.calls.total()
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def _call(directory, environment, name, function, arguments):
    os.chdir(directory)
    os.environ.update(environment, TOURGRAD_TRACEBACK="1")
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")
    before = _work_done(name)
    result = function(*arguments)
    assert _work_done(name) > before, f"nothing ran on {name}"
    return result


def _command(*arguments):
    sys.argv = ["tourgrad", *arguments]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main()
    return output.getvalue()
