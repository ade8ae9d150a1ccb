"""Worker processes that take turns, and the tables that compare them."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
RESULTS = HERE / "results"
RL4CO = "rl4co==0.7.0"


def rl4co_python():
    if given := os.environ.get("RL4CO_PYTHON"):
        return given
    folder = HERE / ".rl4co"
    python, ready = str(folder / "bin/python"), folder / "ready"
    if not ready.exists():
        from importlib.metadata import version

        torch = f"torch=={version('torch').partition('+')[0]}"
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in ([torch], [torch, RL4CO]):
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        ready.touch()
    return python


class Worker:
    """One side's functions, called in a process of its own."""

    def __init__(self, side, environment=None):
        python = rl4co_python() if side == "rl4co" else sys.executable
        self.process = subprocess.Popen(
            [python, HERE / f"{side}_side.py"],
            env=os.environ | (environment or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, function, **arguments):
        print(json.dumps([function, arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def __enter__(self):
        self("peak_megabytes")  # answers once its imports are done
        return self

    def __exit__(self, *_):
        self.process.communicate()


def alternate(calls, rounds):
    """Each call's result in each round."""
    return list(zip(*([call() for call in calls] for _ in range(rounds)), strict=True))


def ratio(numerators, denominators):
    """The median of the rounds' ratios, and the same as text with their range."""
    ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
    middle = statistics.median(ratios)
    return middle, f"{middle:.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def milliseconds(seconds):
    return f"{1000 * statistics.median(seconds):.0f}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))
