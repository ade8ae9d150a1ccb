"""`tourgrad convert`."""

from argparse import ArgumentParser
from pathlib import Path

from tourgrad.output import check_outputs, check_suffix
lazy from tourgrad.formats import pickles
lazy from tourgrad.formats.common import naming
lazy from tourgrad.policies.published import from_published
lazy from tourgrad.policies.saving import save_policy


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("source", type=Path, help="weights from attention-learn-to-route")
    parser.add_argument("destination", type=Path, help="the checkpoint to write")
    options = parser.parse_args(arguments)
    if options.destination.exists():
        raise ValueError(f"{options.destination} exists, and will not be overwritten")
    check_suffix(options.destination, [".ckpt", ".pt", ".pth"])
    check_outputs([options.destination], [])

    with naming(options.source):
        policy = from_published(pickles.load(options.source.read_bytes()))
    save_policy(policy, options.destination)
    print(f"Wrote {options.destination}")
