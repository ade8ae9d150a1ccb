"""The default optimiser, Muon for hidden matrices and Adam for the rest, and its schedule."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.lr_scheduler import LambdaLR

from tourgrad.networks import trained_weights

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024
_ITERATIONS = 5
_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.02  # Muon's steps never shrink, so nothing else bounds the weights of a long run
_WARM_UP = 0.02  # of the run


class MuonAdam(torch.optim.Optimizer):
    """Parameter groups with `muon=True` follow Muon, the others Adam.

    Muon's step is scaled to the size of Adam's, so one learning rate serves both. If `skip`, a
    scalar on the device, is 1, the step changes neither weights nor moments.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr, "muon": False})
        self.skip = torch.zeros((), device=self.param_groups[-1]["params"][0].device)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                update = self._muon if group["muon"] else self._adam
                params = [param for param in group["params"] if param.grad is not None]
                update(params, group["lr"])
        return loss

    def _muon(self, params: list[Tensor], lr: float) -> None:
        by_shape = defaultdict(list)
        for param in params:
            by_shape[tuple(sorted(param.shape))].append(param)
        rate = lr * (1 - self.skip)
        for (_, columns), alike in by_shape.items():
            grad = torch.stack([_wide(param.grad) for param in alike]).nan_to_num_(0, 0, 0)
            state = self.state[alike[0]]  # holds the momentum of all matrices of its shape
            momentum = state.setdefault("momentum", torch.zeros_like(grad))
            momentum.lerp_(grad, (1 - _MOMENTUM) * (1 - self.skip))
            update = orthogonalize(grad.lerp_(momentum, _MOMENTUM))
            update *= rate * 0.2 * math.sqrt(columns)
            weights = [_wide(param) for param in alike]
            torch._foreach_mul_(weights, 1 - rate * _WEIGHT_DECAY)
            torch._foreach_sub_(weights, update.unbind())

    def _adam(self, params: list[Tensor], lr: float) -> None:
        if not params:
            return
        states = [self.state[param] for param in params]
        for param, state in zip(params, states, strict=True):
            if not state:
                state["exp_avg"], state["exp_avg_sq"] = param * 0, param * 0
                state["updates"] = torch.zeros((), device=param.device)
        adam(
            params,
            [param.grad for param in params],  # type: ignore[misc]
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["updates"] for state in states],
            fused=True,
            found_inf=self.skip,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


class RunSchedule(LambdaLR):
    """A rate that follows the run's fraction, which a resumed run knows without any saved state."""

    def restart(self, peak: float) -> None:
        """Apply a peak and a fraction that may have changed since the optimiser was saved."""
        self.base_lrs = [peak] * len(self.base_lrs)
        for group, factor in zip(self.optimizer.param_groups, self.lr_lambdas, strict=True):
            group["lr"] = peak * factor(self.last_epoch)


def linear_decay(fraction: float) -> float:
    return min(0.05 + fraction / _WARM_UP, 1) * (1 - fraction)


def hidden_matrices(policy: nn.Module) -> list[nn.Parameter]:
    """The weights that Muon may train: all matrices but those of coordinates and of a scalar."""
    return [w for w in trained_weights(policy) if w.ndim == 2 and min(w.shape) > 2]


def split_weights(optimizer: torch.optim.Optimizer, policy: nn.Module) -> list[list[Any]]:
    """The optimiser's weights that have a gradient: the policy's, and all others."""
    own = set(policy.parameters())
    weights = [w for group in optimizer.param_groups for w in group["params"] if w.grad is not None]
    return [[w for w in weights if w in own], [w for w in weights if w not in own]]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of wide `[count, rows, columns]` matrices close to 1."""
    a, b, c = _NEWTON_SCHULZ
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _wide(matrix: Any) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
