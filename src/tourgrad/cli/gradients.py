"""`tourgrad gradients`."""

import dataclasses
import itertools
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

lazy import torch
lazy from pytorch_lightning.utilities import move_data_to_device

lazy from tourgrad import output
lazy from tourgrad.analysis.figures import draw_gradients
lazy from tourgrad.analysis.gradients import measure
lazy from tourgrad.cli.estimator_names import BUILT_IN, build
lazy from tourgrad.cli.lightning import TrainingCLI
lazy from tourgrad.cli.processes import quieten
lazy from tourgrad.estimators import Objective
lazy from tourgrad.networks import to_device, weight_of


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--checkpoint", type=Path, help="a trained policy's file, or pretrained")
    source.add_argument("--policy", choices=["CompactPolicy", "AttentionModel"], help="a fresh one")
    add(
        "--config", type=Path, help="as for fit; a run's config.yaml also names its best checkpoint"
    )
    add(
        "--estimators",
        "--estimator",
        nargs="+",
        metavar="NAME[:ARGUMENT=VALUE,...]",
        help="such as BestOf:m=4; --estimator.m=4 reaches each that is named; default: all",
    )
    add("--k", nargs="+", type=int, default=[2, 4, 8], help="default: 2 4 8")
    add("--num_cities", type=int, help="default: 20, or the config's; up to 7 also gives the bias")
    add("--problem", help="as for fit; default: the checkpoint's, or tsp")
    add("--num_customers", type=int, help="of the CVRP; default: 20, or the config's")
    add("--batch_size", type=int, default=16, help="instances in a gradient; default: 16")
    add(
        "--repeats",
        type=int,
        default=50,
        help="gradients a figure, rounded up to tens; default: 50",
    )
    add("--cost", help="as --model.cost of fit; default: the checkpoint's, or tour_length")
    add("--device", help="default: cuda if there is a GPU, else cpu")
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print JSON, not a table")
    add("--plot", type=Path, help="draw the figures to a .png, .svg or .pdf file")
    options, shared = parser.parse_known_args(arguments)
    if shared and not shared[0].startswith("--estimator."):
        parser.error(f"unrecognized arguments: {' '.join(shared)}")
    if shared and not options.estimators:
        raise ValueError(f"{shared[0]} is an argument of --estimators: name them")
    if (
        (options.num_cities is not None and options.num_cities < 4)
        or options.batch_size < 2
        or options.repeats < 10
        or min(options.k) < 1
    ):
        raise ValueError("it takes num_cities >= 4, batch_size >= 2, repeats >= 10 and k >= 1")

    output.check_outputs([options.plot], [options.checkpoint])
    output.check_suffix(options.plot, output.FIGURE_SUFFIXES)
    measurements = _measure(options, shared)
    if options.plot:
        output.save_figure(draw_gradients(measurements), options.plot)
    if options.json:
        print(json.dumps(list(map(dataclasses.asdict, measurements)), indent=1))
        return
    header = ["estimator", "k", "variance", "ms", "variance x s"]
    header += ["bias", "squared bias", "against"] * (measurements[0].bias is not None)
    output.print_table(header, [_cells(measurement) for measurement in measurements])


def _measure(options: Namespace, shared: list[str]) -> list[Any]:
    quieten()
    names = options.estimators or BUILT_IN
    arms = [(name, arm) for name in names for arm in build(name, options.k, shared)]
    cli = TrainingCLI("gradients", _fit_arguments(options))
    problem, data = cli.model.problem, cli.datamodule
    policy = to_device(cli.model.policy, options.device)
    problem.check_policy(policy)

    def objective(batch: Any) -> Objective:
        return Objective(move_data_to_device(batch, weight_of(policy).device), problem)

    def others() -> Any:
        size = options.batch_size
        return (objective(data.draw(1, i, i * size, size)) for i in itertools.count())

    if not cli.start.path:
        with torch.no_grad():  # settles the statistics of batch normalisation
            for other in itertools.islice(others(), 50):
                problem.apply(policy, other.batch)
    fixed = objective(data.first_validation_batch(options.batch_size))
    return measure(arms, policy, fixed, others, options.repeats, options.seed)


def _fit_arguments(options: Namespace) -> list[str]:
    """The same settings, as `fit` takes them."""
    settings = {
        "config": options.config,
        "ckpt_path": options.checkpoint,
        "model.policy": options.policy,
        "model.cost": options.cost,
        "problem": options.problem,
        "data.num_cities": options.num_cities,
        "data.num_customers": options.num_customers,
        "seed_everything": options.seed,
    }
    return [f"--{key}={value}" for key, value in settings.items() if value is not None]


def _cells(m: Any) -> list[str]:
    cells = [m.estimator, str(m.k), f"{m.variance:.3g}", f"{1000 * m.seconds:.1f}"]
    cells.append(f"{m.variance_times_seconds:.3g}")
    if m.bias is not None:
        cells.append(f"{m.bias:+.3f} ± {m.bias_error:.3f}")
        cells.append(f"{m.squared_bias:+.3f} ± {m.squared_bias_error:.3f}")
        cells.append(m.objective)
    return cells
