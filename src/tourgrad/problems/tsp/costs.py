"""Costs: black boxes from instances and tours to numbers."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tourgrad.problems.tsp.instances import Batch
from tourgrad.problems.tsp.metrics import tour_edges

TOUR_LENGTH = "tour_length"
BUILT_IN: dict[str, Callable[[Tensor, int], Tensor]] = {
    TOUR_LENGTH: torch.sum,
    "longest_edge": torch.amax,
}


class Cost:
    """A built-in cost by name, or a user's function or its import path.

    A user's function maps `coords[batch, n, 2]` and `tours[batch, k, n]` to `[batch, k]` numbers.
    It gets NumPy arrays, unless its first parameter is annotated as a `torch.Tensor`.
    """

    def __init__(self, cost: str | Callable[..., Any] = TOUR_LENGTH) -> None:
        self.name = cost if isinstance(cost, str) else import_path(cost)
        self._function = None if self.name in BUILT_IN else _resolve(cost)
        self._takes_tensors = self._function is not None and _takes_tensors(self._function)

    @torch.no_grad()
    def __call__(self, batch: Batch, tours: Tensor) -> Tensor:
        if self._function is None:
            return BUILT_IN[self.name](tour_edges(batch.coords, tours, batch.metric), -1)
        # Copies, so that a function that writes into its arguments cannot spoil the gradient.
        inputs: list[Any] = [batch.coords.clone(), tours.clone()]
        if not self._takes_tensors:
            inputs = [inputs[0].double().cpu().numpy(), inputs[1].cpu().numpy()]
        try:
            with torch.autocast(tours.device.type, enabled=False):
                result = self._function(*inputs)
            if not isinstance(result, Tensor):
                result = torch.from_numpy(np.array(result, dtype=np.float64))
        except Exception as error:
            kind = "tensors" if self._takes_tensors else "NumPy arrays"
            raise ValueError(f"the cost {self.name}, given {kind}, raised {error!r}") from error
        if result.shape != tours.shape[:2]:
            raise ValueError(
                f"the cost {self.name} returned shape {tuple(result.shape)}, "
                f"not [batch, k] = {tuple(tours.shape[:2])}"
            )
        if not result.isfinite().all():
            raise ValueError(f"the cost {self.name} returned NaN or infinity")
        return result.to(tours.device, torch.float64)


def import_path(thing: Any) -> str:
    """The dotted path of a function, or of an object's class."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}.{named.__qualname__}"


def _resolve(cost: str | Callable[..., Any]) -> Callable[..., Any]:
    try:
        function = pkgutil.resolve_name(cost) if isinstance(cost, str) else cost
    except (ImportError, AttributeError, ValueError) as error:
        choices = ", ".join(BUILT_IN)
        raise ValueError(f"cost {cost!r} is not {choices} or a function's path: {error}") from error
    if not callable(function):
        raise ValueError(f"cost {cost!r} is not a function")
    return function


def _takes_tensors(function: Callable[..., Any]) -> bool:
    parameters = list(inspect.signature(function).parameters.values())
    return bool(parameters) and "Tensor" in str(parameters[0].annotation)
