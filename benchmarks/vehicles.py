"""The CVRP: beside rl4co, the shipped configs from scratch, and the pretrained policy."""

import os
import statistics
import time
from functools import partial
from pathlib import Path

from harness import HERE, Worker, alternate, header, milliseconds, ratio, row
from running import fit
from time_to_gap import POMO_SECONDS, fresh

import tourgrad as tg
from tourgrad.policies.saving import PRETRAINED_CVRP
from tourgrad.problems.cvrp.instances import STANDARD_SET_SIZE, standard_set
from tourgrad.problems.cvrp.references import shipped_lengths

CASES = [(20, 64, 8), (20, 64, 20), (50, 32, 50), (100, 16, 32)]
COUNT = 1000


def greedy_lengths(checkpoint, customers, count):
    cvrp, batch = tg.CVRP(), standard_set("test", customers, count)
    return cvrp.cost(batch, cvrp.greedy(tg.load_policy(checkpoint), batch))[:, 0]


def steps(cases=CASES, rounds=5):
    """Each side's own design, with about 690,000 weights, Adam and POMO's estimator."""
    header("customers, instances, tours", "rl4co ms", "tourgrad ms", "speed-up")
    with Worker("rl4co") as peer, Worker("tourgrad") as ours:
        for n, batch, k in cases:
            case = {"cities": n, "batch": batch, "k": k, "steps": 4, "problem": "cvrp"}
            theirs, mine = alternate([partial(x, "step", **case) for x in (peer, ours)], rounds)
            row(f"{n}, {batch}, {k}", *map(milliseconds, (theirs, mine)), ratio(theirs, mine)[1])


def against_pomo(seconds=POMO_SECONDS, count=COUNT, runs=(25, 35, 50, 70, 100, 140, 200, 280, 400)):
    """The mean length of one trajectory on 20 customers. Each of our points is a whole run."""
    header("run", "training s", "command s", "mean length")
    with Worker("rl4co") as peer:
        *_, (spent, lengths, _) = peer(
            "pomo", seconds=seconds, count=count, problem="cvrp", tuned=True
        )
    target = statistics.mean(lengths)
    row("rl4co POMO, tuned", f"{spent:.0f}", "", f"{target:.3f}")
    for length in runs:
        directory = fresh(f"cvrp-steps-{length}")
        wall, log = fit(directory, "--problem=cvrp", f"--trainer.max_steps={length}")
        mean = greedy_lengths(directory / "checkpoints/last.ckpt", 20, count).mean()
        training = log["progress/seconds"][-1]
        row(f"tourgrad, {length} steps", f"{training:.1f}", f"{wall:.1f}", f"{mean:.3f}")
        if mean <= target:
            print(f"\n{spent / training:.0f}x sooner, or {spent / wall:.0f}x with our start-up")
            return


def configs(sizes=(20, 50)):
    header("config", "command s", "greedy mean of the standard test set")
    for customers in sizes:
        directory = fresh(name := f"cvrp{customers}")
        seconds, _ = fit(directory, "--config", HERE.parent / f"configs/{name}.yaml")
        lengths = greedy_lengths(directory / "checkpoints/last.ckpt", customers, STANDARD_SET_SIZE)
        row(name, f"{seconds:.0f}", f"{lengths.mean():.3f}")


def pretrained():
    """Also on the files of $TOURGRAD_REFERENCE_DATA/cvrp, if that is set."""
    header("instances", "search", "gap %", "seconds")
    for customers in (20, 50, 100):
        known, start = shipped_lengths("test", customers), time.perf_counter()
        ratios = greedy_lengths(PRETRAINED_CVRP, customers, len(known)) / known
        _report(f"{len(known)} of {customers} customers", "greedy", ratios.tolist(), start)
    data = os.environ.get("TOURGRAD_REFERENCE_DATA")
    for path in sorted(Path(data, "cvrp").glob("*")) if data else ():
        if path.suffix == ".vrp" or path.name == "uniform50.npz":
            start = time.perf_counter()
            found = tg.solve(path, decode=None if path.suffix == ".vrp" else "greedy")
            ratios = [one.length / one.instance.best_known for one in found]
            _report(path.stem, found[0].budget["decode"], ratios, start)


def _report(name, search, ratios, start):
    gap = 100 * (statistics.mean(ratios) - 1)
    row(name, search, f"{gap:.2f}", f"{time.perf_counter() - start:.1f}")
