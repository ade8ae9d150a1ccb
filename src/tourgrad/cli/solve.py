"""`tourgrad solve`."""

import dataclasses
import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tourgrad.output import FIGURE_SUFFIXES, check_outputs, check_suffix


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("file", type=Path, help="TSPLIB, CSV, pointer-network text, .npy, .npz or .pkl, or a .gz")
    add("--checkpoint", type=Path, help="default: the pretrained policy")
    add("--decode", choices=["greedy", "sample", "beam", "stochastic_beam"], default="beam")
    add("--width", type=int, help="tours for each view; default: by the number of cities")
    add("--symmetries", type=int, help="symmetric views to search; default: by --decode and size")
    add("--seed", type=int, default=0, help="of sample and stochastic_beam")
    add("--device", help="default: cuda if there is a GPU, else cpu")
    add("--json", action="store_true", help="print one JSON object a line, not the summary")
    add("--out", type=Path, help="also write a .tour, .csv or .jsonl file")
    add("--plot", type=Path, help="draw the first tours to a .png, .svg or .pdf file")
    known = parser.add_mutually_exclusive_group()
    known.add_argument("--optimum", type=float, help="a known length, to show the gap to")
    known.add_argument("--reference", type=Path, help="a TSPLIB .tour file, to show the gap to")
    options = parser.parse_args(arguments)
    _check(options)

    from tourgrad.formats import read_instances, tours
    from tourgrad.solving import writers
    from tourgrad.solving.api import solve

    instances = read_instances(options.file)
    to_tour_file = options.out and options.out.suffix.lower() == ".tour"
    if len(instances) > 1 and (options.optimum or options.reference or to_tour_file):
        raise ValueError(
            f"--optimum, --reference and a .tour file suit one instance, not {len(instances)}"
        )
    if options.reference:
        tour = tours.read(options.reference, instances[0])
        instances = [dataclasses.replace(instances[0], reference_tour=tour)]
    names = ("checkpoint", "decode", "width", "symmetries", "seed", "device")
    found = solve(instances, **{name: getattr(options, name) for name in names})
    records = [writers.record(solution, options.optimum) for solution in found]
    if options.out:
        writers.write(options.out, found, records)
    if options.plot:
        writers.plot(options.plot, found)
    print(writers.json_lines(records) if options.json else writers.summary(records), end="")


def _check(options: Namespace) -> None:
    inputs = [options.file, options.checkpoint, options.reference]
    check_outputs([options.out, options.plot], inputs)
    check_suffix(options.out, (".tour", ".csv", ".jsonl"))
    check_suffix(options.plot, FIGURE_SUFFIXES)
    if options.optimum is not None and not 0 < options.optimum < math.inf:
        raise ValueError(f"--optimum must be a positive length, not {options.optimum}")
