"""The default policy: a small network that sees the cities' geometry directly."""

import dataclasses
import math

import torch
from torch import Tensor, nn

from tourgrad.policies.base import Policy, refuse_with_own_encoder
from tourgrad.policies.decoder import Pointer, Rows
from tourgrad.policies.encoder import GeometricEncoder, spaced_distances
from tourgrad.policies.foresight import EdgeNetwork, Foresight
from tourgrad.policies.frame import of_cities
from tourgrad.policies.linear import Linear
from tourgrad.policies.trees import SpanningTrees
from tourgrad.problems.tsp.instances import Fixed

_CERTAIN = 1e6  # a logit that no other comes near


class CompactPolicy(Policy):
    """A small encoder with relative positions, and a decoder that is all table look-ups.

    Args:
        width: Of the embeddings.
        heads: Of the encoder's attention.
        layers: Of the encoder.
        feed_forward: The hidden width of the encoder's feed-forward blocks.
        canonical_frame: Centre, scale and turn each instance, and start from its farthest city.
            If unset, it is on unless the cost depends on the first city or on the orientation.
        rotary: Let the encoder's attention see where each city lies relative to the reader.
        distance_bias: Make all attention, and the logits, favour near cities.
        fixed_start: Without the frame, start from city 0 instead of choosing the first city.
        encoder: Your own, from `coords[batch, n, 2]` to `[batch, n, width]`.
        foresight: Let each candidate see the unvisited cities: which lie ahead of it, and which
            could still lead to it.
        edge_network: Let a small perceptron on each pair of cities add to its scores.
        fixed_edges: Take fixed edges and open paths. It learns them from the data's `regions`.
        spanning_trees: Show the network how likely each edge is in a short spanning tree whose
            degrees are close to 2. Of your own encoder, this changes only the logits.
    """

    def __init__(
        self,
        width: int = 64,
        heads: int = 2,
        layers: int = 4,
        feed_forward: int = 128,
        canonical_frame: bool | None = None,
        rotary: bool = True,
        distance_bias: bool = True,
        fixed_start: bool = False,
        encoder: nn.Module | None = None,
        foresight: bool = True,
        edge_network: bool = False,
        fixed_edges: bool = False,
        spanning_trees: bool = True,
    ) -> None:
        super().__init__(canonical_frame, fixed_start)
        self.width, self.distance_bias = width, distance_bias
        if encoder is None:
            encoder = GeometricEncoder(
                width, heads, layers, feed_forward, rotary, distance_bias, fixed_edges
            )
        else:
            refuse_with_own_encoder(
                heads=heads != 2,
                layers=layers != 4,
                feed_forward=feed_forward != 128,
                rotary=not rotary,
                fixed_edges=fixed_edges,
            )
        self.fixed_edges = fixed_edges
        self.encoder = encoder
        self.project = Linear(width, 4 * width, bias=False)
        self.first_query = Linear(width, width, bias=False)
        self.opener = Linear(width, 1, bias=False).requires_grad_(not self.fixed_start)
        self.foresight = Foresight(width) if foresight else None
        self.edge_network = EdgeNetwork() if edge_network else None
        self.spanning_trees = SpanningTrees(width) if spanning_trees else None
        if self.spanning_trees and not isinstance(encoder, GeometricEncoder):
            self.spanning_trees.embed.requires_grad_(False)

    @property
    def knows_fixed_edges(self) -> bool:
        return self.fixed_edges and any(
            w.any() for w in self.encoder.get_submodule("mates").parameters()
        )

    def tabulate(self, coords: Tensor, fixed: Fixed | None) -> tuple[Pointer, Tensor | None]:
        distances, added, in_trees = spaced_distances(coords), None, None
        if self.spanning_trees:
            added, in_trees = self.spanning_trees(distances, fixed)
        is_built_in = isinstance(self.encoder, GeometricEncoder)
        found = self.encoder(coords, *([fixed, added, in_trees, distances] if is_built_in else []))
        with torch.autocast(coords.device.type, enabled=False):
            pointer, opening = self._tables(self._checked(found, coords), distances, in_trees)
        if fixed is None:
            return pointer, opening
        # A city's mate comes next unless it has been visited, whatever the other logits say.
        pointer.direct = pointer.direct.scatter(-1, fixed.mates[:, None, :, None], _CERTAIN)
        if opening is not None:
            bonus = _CERTAIN * fixed.is_open[:, None].to(opening)  # a path starts at city 0
            opening = torch.cat([opening[:, :1] + bonus, opening[:, 1:]], 1)
        return pointer, opening

    def _tables(
        self, embeddings: Tensor, distances: Tensor, in_trees: Tensor | None
    ) -> tuple[_CompactPointer, Tensor | None]:
        queries, keys, values, logit_keys = self.project(embeddings).chunk(4, -1)
        logit_keys = logit_keys.mT / math.sqrt(self.width)
        scores = queries @ keys.mT / math.sqrt(self.width)
        log_distances = (distances + 0.05).log()
        if self.edge_network:
            direct, added = self.edge_network(queries, logit_keys, distances, log_distances)
            scores = scores + added
        else:
            direct = queries @ logit_keys
        if self.spanning_trees and in_trees is not None:
            direct = direct.addcmul(in_trees, self.spanning_trees.trust)
        if self.distance_bias:
            strength = 1 if self.spanning_trees else 2  # trees favour short edges themselves
            scores, direct = scores - distances, direct.sub(log_distances, alpha=strength)
        pointer = _CompactPointer(
            scores[:, None],
            direct[:, None],
            self.first_query(embeddings),
            keys,
            values.contiguous(),
            logit_keys,
        )
        if embeddings.shape[1] <= 2 * self.width:  # one product a step is then cheaper than two
            pointer.values, pointer.logit_keys = values @ logit_keys, None
        if self.foresight:
            pointer.ahead = self.foresight(embeddings, logit_keys, distances)
            pointer.urgency = self.foresight.urgency.expand(len(embeddings), 1, 1)
        return pointer, None if self.fixed_start else self.opener(embeddings)[..., 0]


@dataclasses.dataclass
class _CompactPointer(Pointer):
    direct: Tensor  # [batch, 1, last city, n], the logits before the glimpse is added
    first_queries: Tensor  # [batch, n, width]
    keys: Tensor  # [batch, n, width]
    values: Tensor  # [batch, n, width], or [batch, n, n] if already multiplied by the logit keys
    logit_keys: Tensor | None  # [batch, width, n]
    urgency: Tensor | None = None  # [batch, 1, 1]

    def context(self, first: Tensor) -> Tensor:
        queries = of_cities(self.first_queries, first)
        return queries @ self.keys.mT / math.sqrt(self.keys.shape[-1])

    def logits(self, rows: Rows, context: Tensor, mask: Tensor, outlook: Tensor | None) -> Tensor:
        bias = mask + context[:, :, None]
        attention = (rows(self.scores).squeeze(1) + bias).softmax(-1).flatten(1, 2)
        logits = (rows(self.direct).squeeze(1) + bias).flatten(1, 2)
        if outlook is not None and self.urgency is not None:
            prospects, rivals = outlook.chunk(2, -1)
            logits = torch.addcmul(logits + prospects, rivals.log1p(), self.urgency, value=-1)
        if self.logit_keys is None:
            return logits.baddbmm(attention, self.values).view_as(mask)
        return logits.baddbmm(attention @ self.values, self.logit_keys).view_as(mask)
