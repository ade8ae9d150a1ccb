"""Pure tensor mathematics: estimator coefficients and decoding, for any autoregressive model."""

from tourgrad.functional.coefficients import (
    best_of,
    grpo,
    leave_one_out,
    preference,
    reinforce,
    sample_mean,
    self_imitation,
    unordered_set,
    without_replacement,
)
from tourgrad.functional.distribution import Autoregressive, Sample
from tourgrad.functional.relaxations import gumbel_softmax, straight_through

__all__ = [
    "Autoregressive",
    "Sample",
    "best_of",
    "grpo",
    "gumbel_softmax",
    "leave_one_out",
    "preference",
    "reinforce",
    "sample_mean",
    "self_imitation",
    "straight_through",
    "unordered_set",
    "without_replacement",
]
