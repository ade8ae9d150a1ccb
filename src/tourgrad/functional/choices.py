"""One step of each way to decode: from `[batch, k, tokens]` logits to the next tokens."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tourgrad.functional.noise import categorical, exponential_like

# Capping 1 / p keeps 0 * inf away. It reorders only sequences that are rarer still.
_RAREST = 1e30


class Beams(NamedTuple):
    """What a search knows of its `k` prefixes. It keeps those of the lowest rank.

    A rank is `-log p`, or in a stochastic search `exp(-G)` for the perturbed log-probability G.
    """

    rank: Tensor  # [batch, k, 1], ascending, and infinite for an empty beam
    pruned: Tensor  # [batch, 1], the best rank that the step left out, or [batch, 0] if none
    rarity: Tensor  # [batch, k, 1], 1 / p; only a stochastic search keeps it up
    offsets: Tensor  # [batch, 1], of each instance's first beam among all `batch * k`

    @classmethod
    def root(cls, batch: int, k: int, device: torch.device) -> Beams:
        """The empty prefix, and `k - 1` empty beams."""
        ranks = torch.full((batch, k + 1), math.inf, device=device)
        ranks[:, 0].zero_()
        rarity = torch.ones(batch, k, 1, device=device)
        offsets = torch.arange(0, batch * k, k, device=device)[:, None]
        return cls(ranks[:, :k, None], ranks[:, k:], rarity, offsets)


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
    ranks = beams.rank - logits.log_softmax(-1)
    rank, pruned, _, token, parent = _prune(ranks, beams.offsets)
    return Choice(token, None, parent, Beams(rank, pruned, beams.rarity, beams.offsets))


def random_beams(logits: Tensor, beams: Beams) -> Choice:
    probs = logits.softmax(-1)
    rarities = beams.rarity / probs
    rank, pruned, child, token, parent = _prune(_race(rarities, beams.rank), beams.offsets)
    rarity = rarities.take(child).clamp_(max=_RAREST)
    return Choice(token, probs.take(child), parent, Beams(rank, pruned, rarity, beams.offsets))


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


def _prune(ranks: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
    """Keep the `k` lowest of `ranks[batch, k, tokens]`.

    Returns their ranks, the next lowest, and their flat indices, tokens and parents.
    """
    batch, k, tokens = ranks.shape
    count = min(k + 1, k * tokens)
    library: Any  # on arrays this small, a call to NumPy takes a fraction of one to torch
    if ranks.is_cpu and ranks.dtype == torch.float32 and not torch.compiler.is_compiling():
        library, (best, child) = np, _lowest(ranks.numpy().reshape(batch, k * tokens), count)
    else:
        library, (best, child) = torch, ranks.flatten(1).topk(count, largest=False)
    # Empty beams follow the best one, so that the model sees only possible prefixes.
    child = library.where(best[:, :k] < math.inf, child[:, :k], child[:, :1])
    child += (offsets.numpy() if library is np else offsets) * tokens
    parts = (
        best[:, :k, None],
        best[:, k:],
        child[..., None],
        child % tokens,
        child.ravel() // tokens,
    )
    return tuple(map(torch.from_numpy, parts)) if library is np else parts


def _lowest(ranks: NDArray[np.float32], count: int) -> tuple[Any, Any]:
    """The `count` lowest of each row of non-negative `ranks`, in order, and their columns.

    NumPy selects with vector instructions, several times faster than `topk`. Non-negative floats
    order like their bits, so each can carry its column in one integer.
    """
    keys = ranks.view(np.int32).astype(np.int64)
    keys <<= 32
    keys |= np.arange(keys.shape[1])
    keys.partition(count - 1)
    keys = np.sort(keys[:, :count])
    return (keys >> 32).astype(np.int32).view(np.float32), keys & 0xFFFFFFFF


def _race(rarities: Tensor, rank: Tensor) -> Tensor:
    """The ranks of a prefix's children, of probabilities `1 / rarities`, the lowest its own `rank`.

    `exp(-G)` is the time at which an exponential clock of rate `p` rings. The first child rings
    with its parent; clocks have no memory, so the others keep their delays after it.
    """
    times = exponential_like(rarities).mul_(rarities)
    if torch.compiler.is_compiling():
        # A fused kernel may round a time in two ways, whose difference can dwarf the rank.
        earliest, first = times.min(-1, keepdim=True)
        is_first = torch.arange(times.shape[-1], device=times.device) == first
        delays = (times - earliest).clamp(min=0).masked_fill(is_first, 0)
    else:
        delays = times.sub_(times.amin(-1, keepdim=True))
    return delays.add_(rank)
