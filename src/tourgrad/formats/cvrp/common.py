"""What the CVRP's readers share: whole loads, and the constraints that are refused."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tourgrad.formats.common import checked_coords, words
from tourgrad.problems.cvrp.instances import CVRPInstance, check_size

NO_CAPACITY = "the vehicles' capacity is missing: give solve --capacity, or --data.file_capacity"
SEVERAL_DEPOTS = "several depots are not supported"

_LARGEST_LOAD = 10**12  # so that the sum of all demands stays exact
_DECIMALS = [10**digits for digits in range(13)]
_DIVISORS = range(1, 2001)  # the capacities by which demands may have been divided
_UNSUPPORTED = {
    "time windows": r"time ?window|tw|c?vrptw|(ready|due|release) ?(time|date)|deadline|earliest"
    r"|latest|(window|time) (start|end|from|to)|(start|end|open(ing)?|clos(e|ing)) time",
    "several depots": r"mdvrp(tw)?",
    "limits on a route's distance or duration": r"dcvrp|duration|service ?time"
    r"|(distance|length|route) limit|max (route )?(length|distance)",
    "limits on the vehicles": r"vehicle|truck|fleet",
    "pickups and backhauls": r"pick ?up|backhaul|vrpb|vrpspd",
    "prizes": r"prize|penalt(y|ie)",
    "open routes": r"open route|ovrp",
}


def other_constraint(name: str) -> str | None:
    """What a field of this name asks for that the CVRP lacks."""
    spelt, patterns = words(name), _UNSUPPORTED.items()
    return next((what for what, sign in patterns if re.search(rf"\b({sign})s?\b", spelt)), None)


def refuse_other_constraints(names: Iterable[str]) -> None:
    for name in names:
        if constraint := other_constraint(name):
            raise ValueError(f"{constraint} are not supported: routes would ignore {name[:40]!r}")


def build(
    name: str, sites: ArrayLike, demands: NDArray[Any], capacity: float | None, **more: Any
) -> CVRPInstance:
    """A checked instance, from `sites[1 + n, 2]` with the depot first."""
    if capacity is None:
        raise ValueError(NO_CAPACITY)
    check_size(len(demands))
    loads = np.append(demands, capacity).astype(np.float64)
    if not (np.abs(loads) <= _LARGEST_LOAD).all():
        raise ValueError(f"a demand or the capacity is NaN, infinite or above {_LARGEST_LOAD:.0e}")
    whole, scale = _whole(loads)
    coords = checked_coords(sites)
    return CVRPInstance(name, coords, whole[:-1], int(whole[-1]), load_scale=scale, **more)


def _whole(loads: NDArray[np.float64]) -> tuple[NDArray[np.int64], int]:
    """The demands and, last, the capacity as whole numbers, and the factor that made them so.

    >>> _whole(np.array([0.1, 0.25, 0.35]))
    (array([10, 25, 35]), 100)
    >>> _whole(np.array([7 / 30, 23 / 30, 1]))
    (array([ 7, 23, 30]), 30)
    """
    if not (loads % 1).any():
        return loads.astype(np.int64), 1
    is_single = (loads[:-1].astype(np.float32) == loads[:-1]).all()
    noise = 2 * np.finfo(np.float32 if is_single else np.float64).eps
    scales = [scale for scale in _DECIMALS if np.abs(loads).max() * scale <= _LARGEST_LOAD]
    for scale in [*(_DIVISORS if loads[-1] == 1 else ()), *scales]:
        scaled = loads * scale
        if (np.abs(scaled - scaled.round()) <= noise * np.abs(scaled)).all():
            return scaled.round().astype(np.int64), scale
    # Digits without end. Demands are rounded up, so that no route is ever overloaded.
    whole = np.where(loads == loads[-1], np.floor(scaled), np.ceil(scaled))
    return whole.astype(np.int64), scale
