"""Whole commands: their overhead, their scaling over ranks, and their memory."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import alternate, header, ratio, row
from serving import timed
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TOURGRAD = [sys.executable, "-m", "tourgrad"]


def fit(directory, *arguments, **environment):
    """Run `tourgrad fit`, and return its wall time and its logged scalars."""
    command = [*TOURGRAD, "fit", f"--run_dir={directory}", *map(str, arguments)]
    run = {"env": os.environ | environment, "stdout": subprocess.DEVNULL, "check": True}
    seconds = timed(lambda: subprocess.run(command, **run))
    log = EventAccumulator(str(directory), size_guidance={"scalars": 0}).Reload()
    return seconds, {
        tag: [event.value for event in log.Scalars(tag)] for tag in log.Tags()["scalars"]
    }


def overhead():
    helps = [timed(lambda: subprocess.check_output([*TOURGRAD, "--help"])) for _ in range(5)]
    with tempfile.TemporaryDirectory() as directory:
        seconds, log = fit(directory)
    # The median window of 50 steps holds neither validation nor a save.
    training = log["progress/tours"][-1] / statistics.median(log["perf/tours_per_second"])
    header("--help s", "default fit s", "of which not training", "validation gap %")
    share, gap = 1 - training / seconds, log["val/gap_percent"][-1]
    row(f"{statistics.median(helps):.2f}", f"{seconds:.0f}", f"{share:.0%}", f"{gap:.3f}")


def scaling():
    def throughput(ranks):
        with tempfile.TemporaryDirectory() as directory:
            length = ["--trainer.max_steps=150", "--trainer.log_every_n_steps=25"]
            ddp = ["--trainer.accelerator=cpu", f"--trainer.devices={ranks}"]
            _, log = fit(directory, *length, *ddp, OMP_NUM_THREADS="1")
        return statistics.median(log["perf/tours_per_second"])

    one, two = alternate([lambda: throughput(1), lambda: throughput(2)], 5)
    header("one rank, tours/s", "two ranks, tours/s", "speed-up")
    row(f"{statistics.median(one):,.0f}", f"{statistics.median(two):,.0f}", ratio(two, one)[1])


def resident_megabytes(*arguments):
    """Run a command, and return samples of its resident memory and its peak. Linux only."""
    process = subprocess.Popen([*TOURGRAD, *map(str, arguments)], stdout=subprocess.DEVNULL)
    samples, peak = [], 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        if found := re.search(r"VmHWM:\s+(\d+).*VmRSS:\s+(\d+)", status, re.DOTALL):
            peak = int(found[1]) >> 10
            samples.append(int(found[2]) >> 10)
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"tourgrad {arguments} failed")
    return samples, peak


def memory():
    header("run", "MB")
    with tempfile.TemporaryDirectory() as root:
        for policy in ("CompactPolicy", "AttentionModel"):
            large = ["--data.num_cities=500", "--data.val_size=8", "--trainer.max_steps=2"]
            _, peak = resident_megabytes(
                "fit", f"--run_dir={root}/{policy}", f"--model.policy={policy}", *large
            )
            row(f"{policy}, 500 cities, 64 instances, 16 tours each: peak", peak)
        small = [
            "--data.num_cities=10",
            "--data.batch_size=4",
            "--model.policy.layers=1",
            "--data.val_size=100",
        ]
        samples, _ = resident_megabytes(
            "fit", f"--run_dir={root}/long", "--trainer.max_steps=20000", *small
        )
        fifths = (samples[len(samples) * i // 5] for i in range(1, 5))
        row("20,000 small steps: at each fifth of the run", ", ".join(map(str, fifths)))
