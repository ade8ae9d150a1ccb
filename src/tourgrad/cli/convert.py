"""`tourgrad convert`."""

from argparse import ArgumentParser
from pathlib import Path

from tourgrad.output import check_outputs, check_suffix


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("source", type=Path, help="weights from attention-learn-to-route")
    parser.add_argument("destination", type=Path, help="the checkpoint to write")
    options = parser.parse_args(arguments)
    if options.destination.exists():
        raise ValueError(f"{options.destination} exists, and will not be overwritten")
    check_suffix(options.destination, [".ckpt", ".pt", ".pth"])
    check_outputs([options.destination], [])

    from tourgrad.policies.published import from_published
    from tourgrad.policies.saving import read_tensors, save_policy

    save_policy(from_published(read_tensors(options.source)), options.destination)
    print(f"Wrote {options.destination}")
