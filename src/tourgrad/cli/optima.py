"""`tourgrad optima`."""

from argparse import ArgumentParser
from pathlib import Path

from tourgrad.output import check_outputs, check_suffix
lazy from tourgrad.problems.stored import save
lazy from tourgrad.problems.tsp.instances import Batch, standard_set
lazy from tourgrad.problems.tsp.optima import (
    MAX_SHIPPED_PROOFS,
    cache_optima,
    prove_optima,
    shipped_optima,
)


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--num_cities", type=int, default=20)
    parser.add_argument("--count", type=int, help="instances; by default as many as are shipped")
    parser.add_argument("--out", type=Path, help="a .npy file for the lengths")
    parser.add_argument("--solver", action="store_true", help="fast-tsp's lengths, with no proof")
    options = parser.parse_args(arguments)
    check_suffix(options.out, [".npy"])
    check_outputs([options.out], [])

    shipped = shipped_optima(options.split, options.num_cities)
    count = len(shipped) if options.count is None else options.count
    if count < 1 or options.num_cities < 1:
        raise ValueError("give a positive --count and --num_cities")
    batch = Batch(standard_set(options.split, options.num_cities, count))
    optima = cache_optima(batch, by_solver=True) if options.solver else prove_optima(batch)
    kind = "best known" if options.solver else "optimal"
    print(f"Mean {kind} length of {count} instances: {optima.mean():.6f}")
    if options.out:
        save(options.out, optima)
    if shared := min(count, len(shipped)):
        difference = (optima[:shared] - shipped[:shared]).abs().max()
        print(f"Largest difference from the {shared} shipped lengths: {difference:.1e}")
        if difference > 1e-7 and not options.solver and options.num_cities <= MAX_SHIPPED_PROOFS:
            raise ValueError("the shipped optima differ from those just proved")
