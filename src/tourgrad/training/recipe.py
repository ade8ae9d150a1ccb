"""The settings of a module that say how it learns: their defaults, and what they may be."""

import math
from typing import Any

from torch import nn

RECIPE = (
    "optimizer",
    "learning_rate",
    "schedule",
    "entropy_bonus",
    "max_grad_norm",
    "scored_share",
)
ABILITIES = {"compile_mode": None, "scored_share": 1.0}  # of a policy, and their values when off


def default_recipe(optimizer: str, is_trained: bool) -> dict[str, float]:
    """The rate and the bonus that suit a fresh policy, or one that is to be fine-tuned."""
    rate = {"muon": 0.01, "adam": 0.002}[optimizer]
    if is_trained:
        return {"learning_rate": rate / 20, "entropy_bonus": 0.2}
    return {"learning_rate": rate, "entropy_bonus": 1.0}


def check_recipe(optimizer: str, schedule: str, max_grad_norm: float | None, **sizes: Any) -> None:
    if optimizer not in ("muon", "adam") or schedule not in ("linear", "constant"):
        raise ValueError("optimizer must be muon or adam, and schedule linear or constant")
    for name, value in sizes.items():
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, not {value}")
    if max_grad_norm is not None and not max_grad_norm > 0:
        raise ValueError(f"max_grad_norm must be positive or null, not {max_grad_norm}")


def check_abilities(policy: nn.Module, **asked: Any) -> None:
    if not 0 < (share := asked["scored_share"]) <= 1:
        raise ValueError(f"scored_share must be above 0 and at most 1, not {share}")
    for name, off in ABILITIES.items():
        if asked[name] != off and not hasattr(policy, name):
            raise ValueError(
                f"{name} serves only the built-in policies that have it, and not "
                f"{type(policy).__name__}"
            )
