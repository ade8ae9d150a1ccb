"""One step of each way to decode: from `[batch, k, tokens]` logits to the next tokens."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tourgrad.functional.noise import categorical, exponential_like

# Capping 1 / p keeps 0 * inf away. It reorders only sequences that are rarer still.
_RAREST = 1e30


class Beams(NamedTuple):
    """What a search knows of its `k` prefixes. It keeps those of the lowest rank.

    A rank is `-log p`, or in a stochastic search `exp(-G)` for the perturbed log-probability G.
    """

    ranks: Tensor  # [batch, k + 1], ascending: the last is the best that the step pruned
    rarity: Tensor  # [batch, k, 1], 1 / p; only a stochastic search keeps it up
    offsets: Tensor  # [batch, 1], of each instance's first beam among all `batch * k`

    @classmethod
    def root(cls, batch: int, k: int, device: torch.device) -> "Beams":
        """The empty prefix, and `k - 1` empty beams."""
        ranks = torch.full((batch, k + 1), math.inf, device=device)
        ranks[:, 0].zero_()
        offsets = torch.arange(0, batch * k, k, device=device)[:, None]
        return cls(ranks, torch.ones(batch, k, 1, device=device), offsets)

    @property
    def rank(self) -> Tensor:
        """`[batch, k, 1]`, and infinite for an empty beam."""
        return self.ranks[:, : self.rarity.shape[1], None]


class Choice(NamedTuple):
    """The outcome of a step."""

    token: Tensor  # [batch, k]
    prob: Tensor | None = None  # [batch, k, 1], of the token, unless it is forced or not needed
    parent: Tensor | None = None  # [batch * k], the prefix that it extends, if not its own
    beams: Beams | None = None


Rule = Callable[..., Choice]
"""Takes the logits, and in a search the `Beams`."""


def likeliest(logits: Tensor, _: None) -> Choice:
    prob, token = logits.softmax(-1).max(-1)
    return Choice(token, prob[..., None])


def at_random(logits: Tensor, _: None) -> Choice:
    probs = logits.softmax(-1)
    token = categorical(probs)
    return Choice(token, probs.gather(-1, token[..., None]))


def likeliest_beams(logits: Tensor, beams: Beams) -> Choice:
    ranks, _, token, parent = _prune(beams.rank - logits.log_softmax(-1), beams.offsets)
    return Choice(token, None, parent, Beams(ranks, beams.rarity, beams.offsets))


def random_beams(logits: Tensor, beams: Beams) -> Choice:
    probs = logits.softmax(-1)
    ranks, child, token, parent = _prune(_race(probs, beams.rarity, beams.rank), beams.offsets)
    prob = probs.flatten(1).gather(1, child)[..., None]
    rarity = (select(beams.rarity, parent) / prob).clamp_(max=_RAREST)
    return Choice(token, prob, parent, Beams(ranks, rarity, beams.offsets))


def select(prefixes: Tensor, parent: Tensor) -> Tensor:
    """Each parent's row of `prefixes[batch, k, ...]`."""
    if prefixes.stride(1) == 0:  # all beams share it
        return prefixes
    return prefixes.flatten(0, 1).index_select(0, parent).view(prefixes.shape)


def trace_back(history: list[Choice]) -> tuple[Tensor, Tensor]:
    """The final sequences, and the `prob` of each of their steps."""
    first = history[0].token
    certain = torch.ones(*first.shape, 1, device=first.device)
    sequences = torch.stack([choice.token for choice in history], 2)
    probs = torch.cat([certain if choice.prob is None else choice.prob for choice in history], 2)
    if any(choice.parent is not None for choice in history):
        ancestors = [torch.arange(first.numel(), device=first.device)]
        for choice in history[:0:-1]:
            own, parent = ancestors[-1], choice.parent
            ancestors.append(own if parent is None else parent.index_select(0, own))
        lineage = torch.stack(ancestors[::-1], 1)
        sequences, probs = (
            x.flatten(0, 1).gather(0, lineage).view_as(x) for x in (sequences, probs)
        )
    return sequences, probs


def _prune(ranks: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The `k + 1` lowest of `ranks[batch, k, tokens]`; the first k's index, token and parent."""
    _, k, tokens = ranks.shape
    best, child = _lowest(ranks.flatten(1), min(k + 1, k * tokens))
    # Empty beams follow the best one, so that the model sees only possible prefixes.
    child = torch.where(best[:, :k] < math.inf, child[:, :k], child[:, :1])
    beam = child.div(tokens, rounding_mode="trunc")
    return best, child, child.sub(beam, alpha=tokens), (beam + offsets).flatten()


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


def _race(probs: Tensor, rarity: Tensor, rank: Tensor) -> Tensor:
    """The ranks of the children of a prefix of probability `1 / rarity`, the lowest its own `rank`.

    `exp(-G)` is the time at which an exponential clock of rate `p` rings. The first child rings
    with its parent; clocks have no memory, so the others keep their delays after it.
    """
    times = exponential_like(probs).div_(probs)
    if torch.compiler.is_compiling():
        # A fused kernel may round a time in two ways, and `rarity` would magnify the difference.
        earliest, first = times.min(-1, keepdim=True)
        is_first = torch.arange(times.shape[-1], device=times.device) == first
        delays = (times - earliest).clamp(min=0).masked_fill(is_first, 0)
    else:
        delays = times.sub_(times.amin(-1, keepdim=True))
    return delays.mul_(rarity).add_(rank)
