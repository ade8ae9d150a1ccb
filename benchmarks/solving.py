"""The pretrained policy: its gaps, and the time and memory of whole `solve` commands."""

import os
import statistics
import string
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import header, row
from running import resident_megabytes
from time_to_gap import gap

import tourgrad as tg
from tourgrad.problems.tsp.instances import standard_set
from tourgrad.problems.tsp.optima import shipped_optima


def pretrained():
    header("cities", "test instances", "greedy gap %")
    for cities in (20, 50, 100):
        count = len(shipped_optima("test", cities))
        found = tg.solve(standard_set("test", cities, count), decode="greedy")
        row(cities, count, f"{gap([one.length for one in found], cities):.3f}")
    print()
    _commands()
    if data := os.environ.get("TOURGRAD_REFERENCE_DATA"):
        print()
        _tsplib(Path(data, "tsplib"))


def _commands():
    header("instances x cities", "decode", "command s", "peak MB")
    cases = [(10_000, 20, "greedy"), (1, 100, "beam"), (1, 1000, "greedy"), (1, 1000, "beam")]
    for count, cities, decode in [*cases, (1, 5000, "beam")]:
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/set.npy", standard_set("test", cities, count).numpy())
            start = time.perf_counter()
            _, peak = resident_megabytes("solve", f"{folder}/set.npy", "--json", "--decode", decode)
        row(f"{count} x {cities}", decode, f"{time.perf_counter() - start:.1f}", peak)


def _tsplib(folder):
    """`folder` holds TSPLIB's files, and optima.txt with lines of `name : length`."""
    header("instance", "metric", "greedy gap %", "default gap %", "default s")
    small = []
    for path in sorted(
        folder.glob("*.tsp"), key=lambda path: int(path.stem.lstrip(string.ascii_letters))
    ):
        try:
            (instance,) = tg.read_instances(path)
        except ValueError:
            continue
        (greedy,), start = tg.solve(instance, decode="greedy"), time.perf_counter()
        (best,), seconds = tg.solve(instance), time.perf_counter() - start
        gaps = [100 * (found.length / instance.optimum - 1) for found in (greedy, best)]
        row(path.stem, instance.metric, *(f"{x:.2f}" for x in gaps), f"{seconds:.1f}")
        if instance.metric == "EUC_2D" and len(instance.coords) <= 200:
            small.append(gaps[1])
    print(f"\nMean of the {len(small)} EUC_2D ones up to 200 cities: {statistics.mean(small):.2f}%")
