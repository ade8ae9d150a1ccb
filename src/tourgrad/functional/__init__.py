"""Pure tensor mathematics: estimator coefficients and decoding, for any autoregressive model."""

from tourgrad.functional.coefficients import (
    leave_one_out,
    reinforce,
    sample_mean,
    unordered_set,
    without_replacement,
)
from tourgrad.functional.distribution import Autoregressive, Sample
from tourgrad.functional.relaxations import gumbel_softmax, straight_through

__all__ = [
    "Autoregressive",
    "Sample",
    "gumbel_softmax",
    "leave_one_out",
    "reinforce",
    "sample_mean",
    "straight_through",
    "unordered_set",
    "without_replacement",
]
