"""A distribution over sequences, and every way to decode it."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from tourgrad.functional import choices
from tourgrad.functional.choices import Beams, Choice, Rule
from tourgrad.functional.compiling import compiled
from tourgrad.functional.noise import exponential_like

State = tuple[Tensor, ...]
"""Tensors of shape `[batch, k, ...]`: all that a model remembers of `k` prefixes."""


class Sample(NamedTuple):
    """`k` sequences for each instance, without gradients.

    A search that finds fewer than `k` fills the rest with copies whose `log_prob` is `-inf`.
    """

    sequences: Tensor  # [batch, k, length]
    log_prob: Tensor  # [batch, k]
    threshold: Tensor | None = None  # [batch], from Stochastic Beam Search


class Autoregressive(ABC):
    """A batch of distributions over sequences of `length` tokens.

    A model supplies `start`, `logits` and `advance`. It may also name the steps that leave no
    choice in `forced`, and override `log_prob` with a faster way to score whole sequences.
    Sequences that end early go on with a padding token, the only one possible from then on.
    Noise comes from torch's global generator, as in `torch.distributions`.
    """

    length: int
    compile_mode: str | None = None

    @abstractmethod
    def start(self, k: int) -> State:
        """The state of `k` empty prefixes."""

    @abstractmethod
    def logits(self, state: State, step: int) -> Tensor:
        """`[batch, k, tokens]` logits of the next token, `-inf` where it is impossible."""

    @abstractmethod
    def advance(self, state: State, token: Tensor, step: int) -> State:
        """The state after appending `token[batch, k]`."""

    def forced(self, state: State, step: int) -> Tensor | None:
        """The `[batch, k]` tokens of a step that leaves no choice, which saves its logits."""
        return None

    def step_log_probs(self, sequences: Tensor) -> Tensor:
        """`[batch, k, length, tokens]` log-probabilities of each step along `sequences`."""
        self._check_sequences(sequences)
        state, steps = self._start(sequences.shape[1]), []
        self._check_shape("start", state[0], sequences.shape[:2], "...")
        for step, token in enumerate(sequences.unbind(-1)):
            logits, forced = self._logits(state, step), self._forced(state, step)
            if forced is not None:
                logits = torch.full_like(logits, -math.inf).scatter(-1, forced[..., None], 0)
            steps.append(logits.log_softmax(-1))
            state = self.advance(state, token, step)
        return torch.stack(steps, 2)

    def log_prob(self, sequences: Tensor) -> Tensor:
        """Differentiable `[batch, k]` log-probabilities of `sequences[batch, k, length]`."""
        steps = self.step_log_probs(sequences).gather(-1, sequences[..., None])[..., 0]
        # After an impossible token, the model may find none possible, which gives NaN.
        return steps.sum(-1).masked_fill((steps == -math.inf).any(-1), -math.inf)

    def surrogate_loss(self, sequences: Tensor, coefficients: Tensor) -> Tensor:
        """The batch's mean of `sum_i c_i log p(y_i)`, whose gradient is an estimator's estimate."""
        return (coefficients.detach() * self.log_prob(sequences)).sum(-1).mean()

    @torch.no_grad()
    def greedy(self, k: int = 1) -> Sample:
        """The likeliest token at each step. `k > 1` serves prefixes that are forced apart."""
        return Sample(*self._trace_back(self._decode(choices.likeliest, self._start(k))))

    @torch.no_grad()
    def sample(self, k: int) -> Sample:
        """`k` independent samples."""
        return Sample(*self._trace_back(self._decode(choices.at_random, self._start(k))))

    @torch.no_grad()
    def beam_search(self, k: int) -> Sample:
        """The `k` sequences left by keeping the likeliest prefixes, likeliest first."""
        state = self._start(k)
        root = Beams.root(len(state[0]), k, state[0].device)
        history = self._decode(choices.likeliest_beams, state, root)
        sequences, _ = choices.trace_back(history)
        return Sample(sequences, -(history[-1].beams or root).rank[..., 0])

    @torch.no_grad()
    def stochastic_beam_search(self, k: int) -> Sample:
        """An ordered sample of `k` sequences without replacement (Kool et al., 2019)."""
        state = self._start(k)
        root = Beams.root(len(state[0]), k, state[0].device)
        root.rank.add_(exponential_like(root.rank))  # a fixed rank would bias the threshold
        history = self._decode(choices.random_beams, state, root)
        sequences, log_prob = self._trace_back(history)
        beams = [root, *(choice.beams for choice in history if choice.beams)]
        threshold = -torch.cat([step.pruned for step in beams], 1).amin(1).log()
        is_empty = beams[-1].rank[..., 0] == math.inf
        return Sample(sequences, log_prob.masked_fill(is_empty, -math.inf), threshold)

    def _decode(self, rule: Rule, state: State, beams: Beams | None = None) -> list[Choice]:
        choose = compiled(Autoregressive._choose, self.compile_mode, "a step of the sampler")
        history = []
        for step in range(self.length):
            token = self._forced(state, step)
            if token is None:
                state, choice = choose(self, rule, state, self._first_alike(step), beams)
                beams = choice.beams
            else:
                state, choice = self.advance(state, token, step), Choice(token, beams=beams)
            history.append(choice)
        return history

    def _trace_back(self, history: list[Choice]) -> tuple[Tensor, Tensor]:
        sequences, probs = choices.trace_back(history)
        self._remember(sequences, probs)
        return sequences, probs.log().sum(-1)

    def _remember(self, sequences: Tensor, probs: Tensor) -> None:
        """A subclass may keep the probabilities of the steps just taken."""
        return

    def _choose(
        self, rule: Rule, state: State, step: int, beams: Beams | None
    ) -> tuple[State, Choice]:
        choice = rule(self._logits(state, step), beams)
        if choice.parent is not None:
            for part in state:
                self._check_shape("advance", part, choice.token.shape, "...")
            state = tuple(choices.select(part, choice.parent) for part in state)
        return self.advance(state, choice.token, step), choice

    def _first_alike(self, step: int) -> int:
        """The first step that `logits` and `advance` treat like this one: they share a graph."""
        return step

    def _start(self, k: int) -> State:
        state = self.start(k)
        if isinstance(state, Tensor) or not state or not isinstance(state[0], Tensor):
            raise ValueError(f"{type(self).__name__}.start must return a tuple of tensors")
        self._check_shape("start", state[0], (*state[0].shape[:1], k), "...")
        return state

    def _logits(self, state: State, step: int) -> Tensor:
        logits = self.logits(state, step)
        self._check_shape("logits", logits, state[0].shape[:2], "tokens")
        return logits if logits.dtype in (torch.float32, torch.float64) else logits.float()

    def _forced(self, state: State, step: int) -> Tensor | None:
        token = self.forced(state, step)
        if token is None:
            return None
        self._check_shape("forced", token, state[0].shape[:2])
        return token.long()

    def _check_shape(
        self, method: str, tensor: Tensor, batch_and_k: tuple[int, ...], *more: str
    ) -> None:
        """`more` names the axes after `[batch, k]`, or is "..." for any number of them."""
        if tensor.shape[:2] != batch_and_k or (more != ("...",) and tensor.ndim != 2 + len(more)):
            raise ValueError(
                f"{type(self).__name__}.{method} returned shape {list(tensor.shape)}, not "
                f"[{', '.join(['batch', 'k', *more])}] with [batch, k] = {list(batch_and_k)}"
            )

    def _check_sequences(self, sequences: Tensor) -> None:
        if sequences.ndim != 3 or sequences.shape[-1] != self.length:
            raise ValueError(
                f"sequences must have shape [batch, k, {self.length}], not {list(sequences.shape)}"
            )
