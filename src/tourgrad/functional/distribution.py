"""A distribution over sequences, and every way to decode it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tourgrad.functional.compiling import compilable
from tourgrad.functional.noise import categorical, exponential_like

State = tuple[Tensor, ...]
"""Tensors of shape `[batch, k, ...]`: all that a model remembers of `k` prefixes."""

# Capping 1 / p keeps 0 * inf away. It reorders only sequences that are rarer still.
_RAREST = 1e30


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
        state, steps = self.start(sequences.shape[1]), []
        for step, token in enumerate(sequences.unbind(-1)):
            logits = self.logits(state, step)
            if self.forced(state, step) is not None:
                logits = torch.full(logits.shape, -math.inf, device=logits.device)
                logits = logits.scatter(-1, token[..., None], 0)
            steps.append(logits.log_softmax(-1))
            state = self.advance(state, token, step)
        return torch.stack(steps, 2)

    def log_prob(self, sequences: Tensor) -> Tensor:
        """Differentiable `[batch, k]` log-probabilities of `sequences[batch, k, length]`."""
        return self.step_log_probs(sequences).gather(-1, sequences[..., None]).sum((-2, -1))

    def surrogate_loss(self, sequences: Tensor, coefficients: Tensor) -> Tensor:
        """The batch's mean of `sum_i c_i log p(y_i)`, whose gradient is an estimator's estimate."""
        return (coefficients.detach() * self.log_prob(sequences)).sum(-1).mean()

    @torch.no_grad()
    def greedy(self, k: int = 1) -> Sample:
        """The likeliest token at each step. `k > 1` serves prefixes that are forced apart."""
        return self._follow(k, _likeliest)

    @torch.no_grad()
    def sample(self, k: int) -> Sample:
        """`k` independent samples."""
        return self._follow(k, categorical)

    @torch.no_grad()
    def beam_search(self, k: int) -> Sample:
        """The `k` sequences left by keeping the likeliest prefixes, likeliest first."""
        return self._search(k, stochastic=False)

    @torch.no_grad()
    def stochastic_beam_search(self, k: int) -> Sample:
        """An ordered sample of `k` sequences without replacement (Kool et al., 2019)."""
        return self._search(k, stochastic=True)

    @compilable
    def _follow(self, k: int, choose: Callable[[Tensor], Tensor]) -> Sample:
        state, tokens = self.start(k), []
        chosen = [torch.ones(len(state[0]), k, 1, device=state[0].device)]
        for step in range(self.length):
            token = self.forced(state, step)
            if token is None:
                probs = self.logits(state, step).softmax(-1)
                token = choose(probs)
                chosen.append(probs.gather(-1, token[..., None]))
            tokens.append(token)
            state = self.advance(state, token, step)
        return Sample(torch.stack(tokens, -1), torch.cat(chosen, -1).log().sum(-1))

    @compilable
    def _search(self, k: int, stochastic: bool) -> Sample:
        """Keep the `k` prefixes of the lowest rank.

        A rank is `-log p`, or in a stochastic search `exp(-G)` for the perturbed log-probability G.
        """
        state = self.start(k)
        batch, device = len(state[0]), state[0].device
        beams = torch.arange(batch * k, device=device)
        first_beams = beams.view(batch, k)[:, :1]
        rank = torch.zeros(batch, k, 1, device=device)
        rank[:, 1:] = math.inf
        if stochastic:  # the root's rank is a free draw: fixing it would bias the threshold
            rank += exponential_like(rank)
        rarity = certain = torch.ones_like(rank)
        history, pruned = [], [torch.full((batch, 1), math.inf, device=device)]
        for step in range(self.length):
            token, parent, prob = self.forced(state, step), beams, certain
            if token is None:
                logits = self.logits(state, step)
                tokens = logits.shape[-1]
                probs = logits.softmax(-1) if stochastic else logits
                ranks = _race(probs, rarity, rank) if stochastic else rank - logits.log_softmax(-1)
                best, index = _lowest(ranks.flatten(1), min(k + 1, k * tokens))
                rank = best[:, :k, None]
                pruned.append(best[:, k:])
                # Empty beams follow the best one, so that the model sees only possible prefixes.
                index = torch.where(best[:, :k] < math.inf, index[:, :k], index[:, :1])
                beam = index.div(tokens, rounding_mode="trunc")
                token, parent = index.sub(beam, alpha=tokens), (beam + first_beams).flatten()
                state = tuple(_select(part, parent) for part in state)
                if stochastic:
                    prob = probs.flatten(1).gather(1, index)[..., None]
                    rarity = (_select(rarity, parent) / prob).clamp_(max=_RAREST)
            history.append((token, parent, prob))
            state = self.advance(state, token, step)
        sequences, log_prob = _trace_back(history)
        if not stochastic:
            return Sample(sequences, -rank[..., 0])
        log_prob = log_prob.masked_fill(rank[..., 0] == math.inf, -math.inf)
        return Sample(sequences, log_prob, -torch.cat(pruned, 1).amin(1).log())


def _trace_back(history: list[tuple[Tensor, Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The final beams' sequences and log-probabilities, from each step's (token, parent, prob)."""
    tokens, parents, probs = zip(*history, strict=True)
    ancestors = [torch.arange(tokens[0].numel(), device=tokens[0].device)]
    for parent in parents[:0:-1]:
        ancestors.append(parent.index_select(0, ancestors[-1]))
    lineage = torch.stack(ancestors[::-1], 1)
    sequences, chosen = (
        torch.stack(steps, 2).view_as(lineage).gather(0, lineage).view(*tokens[0].shape, -1)
        for steps in (tokens, probs)
    )
    return sequences, chosen.log().sum(-1)


def _likeliest(probs: Tensor) -> Tensor:
    return probs.max(-1).indices


def _lowest(ranks: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` lowest of each row of non-negative `ranks`, in order, and their columns."""
    if not ranks.is_cpu or ranks.dtype != torch.float32 or torch.compiler.is_compiling():
        values, columns = ranks.topk(count, largest=False)
        return values, columns
    # NumPy selects with vector instructions, several times faster than `topk`. Non-negative
    # floats order like their bits, so each can carry its column in one integer.
    keys = ranks.numpy().view(np.int32).astype(np.int64)
    keys <<= 32
    keys |= np.arange(keys.shape[1])
    keys.partition(count - 1)
    columns = torch.from_numpy(np.sort(keys[:, :count]) & 0xFFFFFFFF)
    return ranks.gather(1, columns), columns


def _select(beams: Tensor, parent: Tensor) -> Tensor:
    if beams.stride(1) == 0:  # all beams share it
        return beams
    return beams.flatten(0, 1).index_select(0, parent).view(beams.shape)


def _race(probs: Tensor, rarity: Tensor, rank: Tensor) -> Tensor:
    """The ranks of the children of a prefix of probability `1 / rarity`, the lowest its own `rank`.

    `exp(-G)` is the time at which an exponential clock of rate `p` rings. The first child rings
    with its parent; clocks have no memory, so the others keep their delays after it.
    """
    times = exponential_like(probs).div_(probs)
    return times.sub_(times.amin(-1, keepdim=True)).mul_(rarity).add_(rank)
