"""`tourgrad gradients`."""

import dataclasses
import json
import pkgutil
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_ESTIMATORS = [
    "Reinforce",
    "BatchBaseline",
    "ExponentialBaseline",
    "Critic",
    "GreedyRollout",
    "SampleMean",
    "LeaveOneOut",
    "WithoutReplacement:plain",
    "WithoutReplacement:baseline",
    "WithoutReplacement:normalized",
    "UnorderedSet",
    "MultiStart",
    "StraightThrough",
    "GumbelSoftmax",
]


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--checkpoint", type=Path, help="a trained policy's file, or pretrained")
    source.add_argument("--policy", choices=["CompactPolicy", "AttentionModel"], help="a fresh one")
    add(
        "--estimators",
        nargs="+",
        default=_ESTIMATORS,
        metavar="NAME[:VARIANT]",
        help="default: all",
    )
    add("--k", nargs="+", type=int, default=[2, 4, 8], help="default: 2 4 8")
    add("--num_cities", type=int, default=20, help="default: 20; up to 7 also gives the bias")
    add("--batch_size", type=int, default=16, help="instances in a gradient; default: 16")
    add(
        "--repeats",
        type=int,
        default=50,
        help="gradients a figure, rounded up to tens; default: 50",
    )
    add("--cost", default="tour_length", help="as --model.cost of fit")
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print JSON, not a table")
    add("--plot", type=Path, help="draw the figures to a .png, .svg or .pdf file")
    options = parser.parse_args(arguments)
    if (
        options.num_cities < 4
        or options.batch_size < 2
        or options.repeats < 10
        or min(options.k) < 1
    ):
        raise ValueError("it takes num_cities >= 4, batch_size >= 2, repeats >= 10 and k >= 1")

    from tourgrad import output

    output.check_outputs([options.plot], [options.checkpoint])
    output.check_suffix(options.plot, output.FIGURE_SUFFIXES)
    measurements = _measure(options)
    if options.plot:
        from tourgrad.analysis.figures import draw_gradients

        output.save_figure(draw_gradients(measurements), options.plot)
    if options.json:
        print(json.dumps(list(map(dataclasses.asdict, measurements)), indent=1))
        return
    header = ["estimator", "k", "variance", "ms", "variance x s"]
    header += ["bias", "squared bias"] * (measurements[0].bias is not None)
    output.print_table(header, [_cells(measurement) for measurement in measurements])


def _measure(options: Namespace) -> list[Any]:
    import torch

    import tourgrad
    from tourgrad.analysis.gradients import measure
    from tourgrad.cpu import keep_freed_memory
    from tourgrad.estimators import Objective
    from tourgrad.policies.saving import PRETRAINED
    from tourgrad.problems.tsp.costs import Cost
    from tourgrad.problems.tsp.instances import Batch, standard_set

    keep_freed_memory()
    torch.manual_seed(options.seed)
    arms = [arm for name in options.estimators for arm in _build(name, options)]
    if not arms:
        raise ValueError(f"none of these estimators takes k = {options.k} with this cost and size")
    if options.checkpoint:
        named = str(options.checkpoint) == "pretrained"
        policy = tourgrad.load_policy(PRETRAINED if named else options.checkpoint)
    else:
        policy = getattr(tourgrad, options.policy or "CompactPolicy")()
        with torch.no_grad():
            for _ in range(50):  # settles the statistics of batch normalisation
                policy(torch.rand(8, options.num_cities, 2))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    coords = standard_set("val", options.num_cities, options.batch_size).float().to(device)
    objective = Objective(Batch(coords), Cost(options.cost))
    return measure(arms, policy.to(device), objective, options.repeats, options.seed)


def _build(name: str, options: Namespace) -> Iterator[tuple[str, Any]]:
    """The named estimator for each k that it can take."""
    from tourgrad import estimators
    from tourgrad.problems.tsp.costs import TOUR_LENGTH

    path, _, variant = name.partition(":")
    try:
        kind = pkgutil.resolve_name(path if "." in path else f"tourgrad.estimators.{path}")
    except (ImportError, AttributeError, ValueError) as error:
        cause = error if "." in path else f"choose from {', '.join(_ESTIMATORS)}"
        raise ValueError(f"{name!r} is not an estimator: {cause}") from error
    if not (isinstance(kind, type) and issubclass(kind, estimators.Estimator)):
        raise ValueError(f"{name!r} is not a subclass of tourgrad.Estimator")
    settings: dict[str, Any] = {"variant": variant} if variant else {}
    try:
        probe = kind(k=2, **settings)
    except TypeError as error:
        raise ValueError(f"cannot build {name!r}: {error}") from error
    if isinstance(probe, estimators.StraightThrough) and options.cost != TOUR_LENGTH:
        return
    most = options.num_cities if isinstance(probe, estimators.MultiStart) else probe.max_k
    for k in sorted(set(options.k)):
        if probe.min_k <= k <= most:
            yield name, kind(k=k, **settings)


def _cells(m: Any) -> list[str]:
    cells = [m.estimator, str(m.k), f"{m.variance:.3g}", f"{1000 * m.seconds:.1f}"]
    cells.append(f"{m.variance_times_seconds:.3g}")
    if m.bias is not None:
        cells.append(f"{m.bias:+.3f} ± {m.bias_error:.3f}")
        cells.append(f"{m.squared_bias:+.3f} ± {m.squared_bias_error:.3f}")
    return cells
