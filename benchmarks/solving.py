"""The pretrained policy: its gaps, and the time and memory of whole `solve` commands."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import HERE, header, row
from running import resident_megabytes
from time_to_gap import gap

import tourgrad as tg
from tourgrad.problems.tsp.best_known import solver_tour
from tourgrad.problems.tsp.instances import Batch, random_instances, standard_set
from tourgrad.problems.tsp.optima import shipped_optima
from tourgrad.solving import writers

CLASSES = {"up to 200": range(201), "201 to 1,002": range(201, 1003), "more": range(1003, 10**6)}


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def pretrained():
    header("cities", "test instances", "greedy gap %")
    for cities in (20, 50, 100):
        count = len(shipped_optima("test", cities))
        found = tg.solve(standard_set("test", cities, count), decode="greedy")
        row(cities, count, f"{gap([one.length for one in found], cities):.3f}")


def commands():
    header("instances x cities", "options", "command s", "peak MB")
    cases = [(10_000, 20, "--decode=greedy"), *((1, 10**power) for power in (2, 3, 4, 5))]
    for count, cities, *options in cases:
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := f"{folder}/set.npy", standard_set("test", cities, count).numpy())
            start = time.perf_counter()
            _, peak = resident_megabytes("solve", path, "--json", *options)
        row(f"{count} x {cities}", *options or [""], f"{time.perf_counter() - start:.1f}", peak)


def beside_solver(count=4):
    """One instance at a time. fast-tsp uses one core, and its time includes its matrix."""
    header("cities", "search", "seconds", "gap %")
    for cities in (200, 500, 1000):
        coords = standard_set("test", cities, count)
        for rounds in (5, 15, None, 150):
            found, seconds = timed(
                lambda c=coords, r=rounds: [tg.solve(one, rounds=r)[0].length for one in c]
            )
            name = f"regions, {rounds or 'default'} rounds"
            row(cities, name, f"{seconds / count:.2f}", f"{gap(found, cities):.2f}")
        for limit in (0.03, 0.3):
            tours, seconds = timed(
                lambda c=coords, s=limit: [solver_tour(Batch(one[None]), s) for one in c]
            )
            found = [
                tg.Instance("", x.numpy()).length(t) for x, t in zip(coords, tours, strict=True)
            ]
            row(cities, "fast-tsp", f"{seconds / count:.2f}", f"{gap(found, cities):.2f}")


def tsplib():
    """Every coordinate instance of $TOURGRAD_REFERENCE_DATA/tsplib, which holds optima.txt."""
    if not (data := os.environ.get("TOURGRAD_REFERENCE_DATA")):
        return print("TOURGRAD_REFERENCE_DATA is not set")
    paths = sorted(Path(data, "tsplib").glob("*.tsp"))
    instances = tg.read_instances([path for path in paths if "EXPLICIT" not in path.read_text()])
    header("instance", "gap %", "seconds")
    gaps = {name: [] for name in CLASSES}
    for instance in sorted(instances, key=lambda one: len(one.coords)):
        (found,), seconds = timed(lambda one=instance: tg.solve(one))
        own = next(name for name, sizes in CLASSES.items() if len(instance.coords) in sizes)
        gaps[own].append(100 * (found.length / instance.optimum - 1))
        row(instance.file.stem, f"{gaps[own][-1]:.2f}", f"{seconds:.1f}")
    print()
    header("cities", "instances", "mean gap %", "worst")
    for name, own in gaps.items():
        row(name, len(own), f"{statistics.mean(own):.2f}", f"{max(own):.2f}")
    return None


def picture():
    coords = random_instances(2, 0, 1, 5000, "clustered")[0]
    found = tg.solve(tg.Instance("5,000 clustered cities", coords))
    writers.plot(HERE.parent / "docs/large-tour.png", found)
    print("Wrote docs/large-tour.png")
