"""The network of "Attention, learn to solve routing problems!" (Kool et al., 2019)."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from tourgrad.policies.base import Policy, refuse_with_own_encoder
from tourgrad.policies.decoder import Pointer
from tourgrad.policies.first_layer import embed_and_apply
from tourgrad.policies.glimpse import GlimpsePointer
from tourgrad.policies.layers import BatchNormLayer, check_shape, split_heads
from tourgrad.policies.linear import Linear, linear
from tourgrad.problems.tsp.instances import Fixed


class AttentionModel(Policy):
    """The published Attention Model, exactly so with the default arguments.

    Args:
        width: Of the embeddings.
        heads: Of each attention.
        layers: Of the encoder.
        feed_forward: The hidden width of the encoder's feed-forward blocks.
        canonical_frame: Centre, scale and turn each instance, and start from its farthest city.
        fixed_start: Start from city 0 instead of choosing the first city.
        encoder: Your own, from `coords[batch, n, 2]` to `[batch, n, width]`.
    """

    def __init__(
        self,
        width: int = 128,
        heads: int = 8,
        layers: int = 3,
        feed_forward: int = 512,
        canonical_frame: bool = False,
        fixed_start: bool = False,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__(canonical_frame, fixed_start)
        check_shape(width, heads, layers, feed_forward)
        self.width, self.heads = width, heads
        self.embed = Linear(2, width) if encoder is None else nn.Identity()
        if encoder is None:
            stack = [BatchNormLayer(width, heads, feed_forward) for _ in range(layers)]
            for layer in stack:
                bound = 1 / math.sqrt(width // heads)
                nn.init.uniform_(layer.attention.qkv.weight, -bound, bound)
            encoder = nn.Sequential(*stack)
        else:
            refuse_with_own_encoder(layers=layers != 3, feed_forward=feed_forward != 512)
        self.encoder = encoder
        self.city_keys = Linear(width, 3 * width, bias=False)  # glimpse key, value and logit key
        self.graph_query = Linear(width, width, bias=False)
        self.step_query = Linear(2 * width, width, bias=False)  # of the first and the last city
        self.glimpse_out = Linear(width, width, bias=False)
        self.opener = nn.ParameterDict({"placeholder": torch.empty(2 * width).uniform_(-1, 1)})
        self.opener.requires_grad_(not self.fixed_start)

    def encode(self, coords: Tensor) -> Tensor:
        if not isinstance(self.embed, Linear):  # the encoder is the user's own
            return self.encoder(coords)
        first, *others = self.encoder.children()
        embeddings = embed_and_apply(self.embed, cast(BatchNormLayer, first), coords)
        for layer in others:
            embeddings = layer(embeddings)
        return embeddings

    def tabulate(self, coords: Tensor, fixed: Fixed | None) -> tuple[Pointer, Tensor | None]:
        embeddings = self._checked(self.encode(coords), coords)
        with torch.autocast(coords.device.type, enabled=False):
            return self._tables(embeddings)

    def _tables(self, embeddings: Tensor) -> tuple[Pointer, Tensor | None]:
        # The scales and the glimpse's output projection are folded into the weights.
        key, value, logit_key = self.city_keys.weight.chunk(3)
        first_query, last_query = self.step_query.weight.chunk(2, dim=1)
        key = key / math.sqrt(self.width // self.heads)
        logit_key = self.glimpse_out.weight.T @ logit_key * (2 / math.sqrt(self.width))
        keys, values, logit_keys, firsts, lasts = (
            linear(embeddings, weight.contiguous())
            for weight in (key, value, logit_key, first_query, last_query)
        )
        keys, values = (split_heads(x, self.heads).contiguous() for x in (keys, values))
        graph = self.graph_query(embeddings.mean(1, keepdim=True))
        scores = split_heads(graph + lasts, self.heads) @ keys.mT
        pointer = GlimpsePointer.of(scores, values, logit_keys.mT.contiguous(), keys, firsts)
        if self.fixed_start:
            return pointer, None
        opening = split_heads(graph + self.step_query(self.opener.placeholder), self.heads)
        return pointer, pointer.opening_logits(opening)
