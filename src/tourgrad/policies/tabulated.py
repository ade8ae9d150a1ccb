"""What the built-in decoders share: a first step apart, and scoring only some of the others."""

import copy
import math
from abc import abstractmethod
from typing import Self

from torch import Tensor

from tourgrad.functional.distribution import Autoregressive
from tourgrad.functional.priority import pick_steps


class Tabulated(Autoregressive):
    """A distribution that can score any step from its tables, without walking up to it.

    Args:
        opening: The first token: either `[batch, n]` logits, or integers `[batch, 1 or k]`.
    """

    scored_share = 1.0  # of the steps of its own latest samples that `surrogate_loss` scores
    _open_steps = slice(1, None)  # those after the first that leave a choice

    def __init__(self, opening: Tensor) -> None:
        self.opening, self.device = opening, opening.device
        self._drawn: list[Tensor] = []  # the latest sequences and their steps' probabilities

    @abstractmethod
    def _opening_logits(self, k: int) -> Tensor:
        """`[batch, k, tokens]`."""

    @abstractmethod
    def _log_probs_at(self, sequences: Tensor, sequence: Tensor, step: Tensor) -> Tensor:
        """`[batch, count, tokens]`, at each `step[batch, count]`, from 1, of each `sequence`."""

    def starting_at(self, tokens: Tensor) -> Self:
        """The distribution given the first `tokens[batch, k]`, whose step is then not scored."""
        forced = copy.copy(self)
        forced.opening = tokens
        return forced

    def surrogate_loss(self, sequences: Tensor, coefficients: Tensor) -> Tensor:
        """Of its own latest samples, an unbiased estimate from `scored_share` of the steps."""
        self._check_sequences(sequences)
        batch, k, n = sequences.shape
        steps = k * len(range(n)[self._open_steps])
        count = math.ceil(self.scored_share * steps)
        if count >= steps or not (self._drawn and self._drawn[0] is sequences):
            return self._loss_of_all_steps(sequences, coefficients)
        coefficients, probs = coefficients.detach(), self._drawn[1][..., self._open_steps]
        sequence, before, weight = pick_steps(coefficients, probs, count)
        chosen = sequences.flatten(1).gather(1, sequence * n + before + 1)
        later = self._log_probs_at(sequences, sequence, before + 1).gather(-1, chosen[..., None])
        first = self._opening_logits(k).log_softmax(-1).gather(-1, sequences[..., :1])
        return ((weight * later[..., 0]).sum() + (coefficients * first[..., 0]).sum()) / batch

    def _loss_of_all_steps(self, sequences: Tensor, coefficients: Tensor) -> Tensor:
        return super().surrogate_loss(sequences, coefficients)

    def _remember(self, sequences: Tensor, probs: Tensor) -> None:
        self._drawn[:] = sequences, probs  # in place, for the copies of `starting_at`
