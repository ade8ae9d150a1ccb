"""Costs: black boxes from instances and tours to numbers."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tourgrad.arguments import import_path
from tourgrad.problems.base import checked_costs
from tourgrad.problems.tsp.instances import Batch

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
        if batch.fixed is not None and self.name != TOUR_LENGTH:
            raise ValueError(f"fixed edges and regions serve {TOUR_LENGTH}, not {self.name}")
        if self._function is None:
            return BUILT_IN[self.name](batch.edges(tours), -1)
        # Copies, so that a function that writes into its arguments cannot spoil the gradient.
        inputs: list[Any] = [batch.coords.clone(), tours.clone()]
        if not self._takes_tensors:
            inputs = [inputs[0].double().cpu().numpy(), inputs[1].cpu().numpy()]
        try:
            with torch.autocast(tours.device.type, enabled=False):
                result = self._function(*inputs)
        except Exception as error:
            kind = "tensors" if self._takes_tensors else "NumPy arrays"
            raise ValueError(f"the cost {self.name}, given {kind}, raised {error!r}") from error
        return checked_costs(result, tours, self.name)

    def needs_orientation(self) -> bool:
        """Whether turning or shrinking an instance may change which of its tours are better."""
        if self._function is None:
            return False
        coords, tours = _probes()
        turn = 0.7 * torch.tensor([[0.6, 0.8], [0.8, -0.6]], dtype=coords.dtype)
        try:
            before, after = (self(Batch(x), tours) for x in (coords, (coords - 0.5) @ turn + 0.5))
        except ValueError:  # it takes only its own instances
            return True
        return not torch.equal(before.argsort(stable=True), after.argsort(stable=True))

    def needs_first_city(self) -> bool:
        """Whether the same round trip is seen to cost more from one first city than another."""
        if self._function is None:
            return False
        coords, tours = _probes()
        try:
            once, again, rolled = (self(Batch(coords), tours.roll(by, -1)) for by in (0, 0, 1))
        except ValueError:
            return False
        return torch.equal(once, again) and not torch.allclose(once, rolled, rtol=1e-4)


def _probes() -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    coords = torch.rand(4, 12, 2, generator=generator, dtype=torch.float64)
    return coords, torch.rand(4, 8, 12, generator=generator).argsort()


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
