"""The module that trains on the CVRP."""

from typing import Any, Self

from torch import nn

from tourgrad.policies.saving import PathLike
from tourgrad.problems.cvrp.routes import to_routes
from tourgrad.solving.cvrp import CVRP
from tourgrad.training.module import PolicyModule


class CVRPModule(PolicyModule):
    """Trains a policy for the CVRP. `PolicyModule` describes the other arguments.

    Args:
        policy: `RoutePolicy` if unset, or any module from a `CVRPBatch` to an `Autoregressive`.
    """

    def __init__(self, policy: nn.Module | None = None, **recipe: Any) -> None:
        super().__init__(policy=policy, problem=CVRP(), **recipe)

    def records(self, batch: Any, predicted: Any) -> list[dict[str, Any]]:
        found = super().records(batch, predicted)
        return [{"routes": to_routes(one["sequence"]), "length": one["cost"]} for one in found]

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: PathLike, map_location: Any = None, **changes: Any
    ) -> Self:
        return super().load_from_checkpoint(checkpoint_path, map_location, cost=None, **changes)
