"""What a problem supplies: a cost and, where it has them, instances, networks and references."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
lazy from matplotlib.figure import Figure

from tourgrad.arguments import Recorded, import_path
from tourgrad.batches import tensors_in
from tourgrad.functional import Autoregressive
from tourgrad.networks import evaluating


class Draft(Protocol):
    """One instance's solution, while regions of it are solved again. It is whole at any moment."""

    @property
    def sequence(self) -> NDArray[np.intp]: ...


class Problem(Recorded, ABC):
    """Only `cost` is required. A feature that needs another method says so.

    A batch is a tensor, or a tuple or dict of tensors, with a row for each instance.
    """

    @abstractmethod
    def cost(self, batch: Any, sequences: Tensor) -> Any:
        """`[batch, k]` numbers to minimise, for `sequences[batch, k, length]`: a black box."""

    def instances(self, count: int) -> Any:
        """A batch of random instances, from torch's global generator, which is seeded for it."""
        raise self._lacks("instances(count)", "pass a DataLoader")

    def policy(self) -> nn.Module:
        """The default policy: a module from a batch to an `Autoregressive`."""
        raise self._lacks("policy()", "give a policy")

    def critic(self) -> nn.Module:
        """A module from a batch to a number for each instance, for `Critic`."""
        raise self._lacks("critic()", "give Critic a network")

    def reference(self, batch: Any) -> Tensor | None:
        """The `[batch]` optimal or best known costs, to report a gap to."""
        return None

    def picture(self, batch: Any, sequences: Tensor, costs: Tensor) -> Figure | None:
        """A few instances with their `sequences[batch, length]`, all on the CPU."""
        return None

    def relaxed_cost(self, batch: Any, steps: Tensor) -> Tensor:
        """The cost as a differentiable function of one-hot `steps[batch, k, length, tokens]`."""
        raise ValueError(
            f"a relaxation cannot differentiate the black-box cost {self.name}: "
            "choose an estimator such as LeaveOneOut"
        )

    # How training uses the above. Few problems change these.

    @property
    def name(self) -> str:
        """Of the cost, in checkpoints and errors."""
        return import_path(self)

    def accept(self, batch: Any) -> Any:
        """What any DataLoader yields, in the form that the other methods take."""
        return batch

    def apply(self, network: nn.Module, batch: Any) -> Any:
        return network(batch)

    def size(self, batch: Any) -> int:
        """About how long the batch's sequences are, which sets a search's effort and chunks."""
        return max((part.shape[1] for part in tensors_in(batch) if part.ndim > 1), default=1)

    def views(self, policy: nn.Module, batch: Any) -> int:
        """How many symmetric copies of the instances `view` can show."""
        return 1

    def view(self, policy: nn.Module, batch: Any, index: int) -> Autoregressive:
        return self.apply(policy, batch)

    def drafts(self, policy: nn.Module, batch: Any, seed: int) -> Sequence[Draft]:
        """Where the search by regions starts, for a batch on the CPU."""
        raise self._lacks("drafts(...)", "choose another decode than regions")

    def improve(self, policy: nn.Module, drafts: Sequence[Any], rounds: int, width: int) -> None:
        """Solve regions of the drafts again and again, and keep what is cheaper."""
        raise self._lacks("improve(...)", "choose another decode than regions")

    def check_policy(self, policy: nn.Module) -> None:
        """Refuse a policy that cannot learn this cost."""
        return

    def check_sequences(self, policy: nn.Module, batch: Any, sequences: Tensor) -> None:
        """Refuse `sequences[batch, length]` that a search found, if they are no solutions."""
        return

    def greedy(self, policy: nn.Module, batch: Any) -> Tensor:
        """The `[batch, 1, length]` sequences that a policy is judged by, without a search."""
        with evaluating(policy):
            return self.apply(policy, batch).greedy().sequences

    @torch.no_grad()
    def evaluate(self, batch: Any, sequences: Tensor) -> Tensor:
        """The checked cost. It gets a copy, so that writing to it cannot spoil the gradient."""
        with torch.autocast(sequences.device.type, enabled=False):
            return checked_costs(self.cost(batch, sequences.clone()), sequences, self.name)

    def _lacks(self, method: str, remedy: str) -> ValueError:
        return ValueError(f"{self.name} defines no {method}: {remedy}")


class BlackBox(Problem):
    """The problem of which nothing is known but a function `cost(batch, sequences)`."""

    def __init__(self, function: Callable[[Any, Tensor], Any]) -> None:
        self.function = function

    @property
    def name(self) -> str:
        return import_path(self.function)

    def cost(self, batch: Any, sequences: Tensor) -> Any:
        return self.function(batch, sequences)


def checked_costs(result: Any, sequences: Tensor, name: str) -> Tensor:
    """What a user's cost returned, as `[batch, k]` numbers beside `sequences`."""
    if not isinstance(result, Tensor):
        result = torch.from_numpy(np.array(result, dtype=np.float64))
    if result.shape != sequences.shape[:2]:
        raise ValueError(
            f"the cost {name} returned shape {tuple(result.shape)}, "
            f"not [batch, k] = {tuple(sequences.shape[:2])}"
        )
    # On a device this would make each step wait. There, such an update is dropped instead.
    if result.is_cpu and not result.isfinite().all():
        raise ValueError(f"the cost {name} returned NaN or infinity")
    return result.to(sequences.device, torch.float64)
