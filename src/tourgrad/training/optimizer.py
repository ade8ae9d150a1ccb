"""Muon for hidden matrices and Adam for the rest, with updates that the device can skip."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024
_ITERATIONS = 5
_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.02  # Muon's steps never shrink, so nothing else bounds the weights of a long run


class MuonAdam(torch.optim.Optimizer):
    """Parameter groups with `muon=True` follow Muon, the others Adam.

    Muon's step is scaled to the size of Adam's, so one learning rate serves both. If `skip`, a
    scalar on the device, is 1, the step changes neither weights nor moments.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr, "muon": False})
        self.skip = torch.zeros((), device=self.param_groups[0]["params"][0].device)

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
