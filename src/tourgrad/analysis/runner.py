"""Runs fits side by side, each in a process of its own."""

import logging
import os
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tourgrad.runs.signals import SIGNALS, STUDY_PID, Preempted

_log = logging.getLogger(__name__)


class Job(NamedTuple):
    name: str
    directory: Path
    arguments: list[str]


def own_share(jobs: list[Job]) -> list[Job]:
    """All jobs or, in a SLURM array, every n-th for each of its n tasks."""
    if "SLURM_ARRAY_TASK_ID" not in os.environ:
        return jobs
    task, first, step, count = (
        int(os.environ.get(f"SLURM_ARRAY_TASK_{name}", default))
        for name, default in [("ID", 0), ("MIN", 0), ("STEP", 1), ("COUNT", len(jobs))]
    )
    last = first + (count - 1) * step
    if int(os.environ.get("SLURM_ARRAY_TASK_MAX", last)) != last:
        raise ValueError("give --array a range such as 0-11: an uneven list would leave fits out")
    return jobs[(task - first) // step :: count]


def run_jobs(jobs: list[Job], at_once: int | None, devices_each: int) -> list[str]:
    """Run all jobs, and return what went wrong.

    A signal, or this process's death, stops and saves those under way.
    """
    slots: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for slot in _slots(at_once, devices_each, len(jobs)):
        slots.put(slot)
    running: list[subprocess.Popen[bytes]] = []
    signals: list[int] = []

    def stop(number: int, _frame: Any) -> None:
        signals.append(number)
        for process in running:
            process.terminate()

    def run(job: Job) -> str | None:
        if signals:
            return None
        slot, log = slots.get(), job.directory / "fit.log"
        job.directory.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "tourgrad", "fit", *job.arguments]
        with log.open("ab") as output:
            process = subprocess.Popen(
                [*command, f"--run_dir={job.directory}"],
                env=os.environ | slot | {STUDY_PID: str(os.getpid())},
                stdout=output,
                stderr=output,
            )
        running.append(process)
        if signals:
            process.terminate()
        failed = process.wait() != 0
        slots.put(slot)
        _log.info(
            f"{job.name}: {'stopped' if failed and signals else 'failed' if failed else 'done'}"
        )
        return f"{job.name}: {_last_words(log)} (see {log})" if failed else None

    handlers = {number: signal.signal(number, stop) for number in SIGNALS}
    try:
        with ThreadPoolExecutor(slots.qsize()) as pool:
            failures = [failure for failure in pool.map(run, jobs) if failure]
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if signals:
        _log.info("Stopped and saved. The same command goes on with the study.")
        raise Preempted
    return failures


def _slots(at_once: int | None, devices_each: int, jobs: int) -> list[dict[str, str]]:
    """The environment of each place to run in: its share of the cores, and its GPUs."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else list(map(str, range(count))))[:count]
    at_once = max(min(at_once or (count or cores) // devices_each, jobs), 1)
    threads = os.environ.get("OMP_NUM_THREADS", str(max(cores // (at_once * devices_each), 1)))
    slots = [{"OMP_NUM_THREADS": threads} for _ in range(at_once)]
    for i, slot in enumerate(slots if gpus else []):
        own = (gpus[(i * devices_each + j) % count] for j in range(devices_each))
        slot["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    return slots


def _last_words(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()[-10:]
    errors = [i for i, line in enumerate(lines) if "error" in line.lower()]
    return " ".join(lines[errors[-1] :]) if errors else "the process was killed"
