"""The CVRP's decoder: sample step by step without autograd, then score all steps at once."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from tourgrad.functional.distribution import State
from tourgrad.policies.chunks import Chunk, cache_sized, sum_in_chunks
from tourgrad.policies.frame import of_cities
from tourgrad.policies.tabulated import Tabulated

GAUGES = 12

_CLOSING = 2  # so that a fresh policy seldom closes a route early
_USUAL_RIVALS = 6  # the logarithm of their thousandths


@dataclass
class RouteTables:
    """What a policy works out once for a batch of `n` customers, and how that gives logits."""

    demands: Tensor  # [batch, n], integers
    capacity: Tensor  # [batch, 1], integers
    # [batch, last customer, 3 n + width]: the attention's scores, the logits, how much farther from
    # the depot each customer lies, and the start of the hidden layer.
    by_last: Tensor
    ahead: Tensor  # [batch, customer, 3 n]: a step's `outlook` sums the rows of the unserved
    values: Tensor  # [batch, n, width]
    keys: Tensor  # [batch, width, 2 n], to go on to a customer and to open a route with it
    gauges: Tensor  # [batch, 3, GAUGES], of the free load, the unserved demand and the slack
    gauge_weights: Tensor  # [batch, GAUGES, width]
    heads: Tensor  # [batch, width, 4]: a step's wish to close, fill and lean outward, and urgency
    filling: Tensor  # [batch, 1, n], each customer's own wish to fill the vehicle
    per_demand: Tensor  # [batch, 1, 1], the reciprocal of a typical demand
    urgency: Tensor  # [batch, 1, n], how much it matters that a customer may be stranded

    def logits(
        self, last: Tensor, mask: Tensor, outlook: Tensor, free: Tensor, unserved: Tensor
    ) -> Tensor:
        """`[batch, steps, 2 n]`, from the additive `mask[batch, steps, n]` of the unserved."""
        batch, n, width = self.values.shape
        rows = last + torch.arange(0, batch * n, n, device=last.device)[:, None]
        by_last = self.by_last.flatten(0, 1).index_select(0, rows.flatten())
        scores, direct, outward, hidden = by_last.view(*last.shape, -1).split([n, n, n, width], -1)
        # So much more room may stay empty before it takes another vehicle.
        slack = (free - unserved) % self.capacity
        loads = torch.stack([free, unserved, slack], -1).to(mask.dtype)
        hidden = hidden + (loads @ self.gauges).clamp_(-1, 1) @ self.gauge_weights
        hidden = hidden.baddbmm_((scores + mask).softmax(-1), self.values).relu_()
        closing, filling, lean, urgency = (hidden @ self.heads).split(1, -1)
        prospects, rivals = outlook.split([2 * n, n], -1)
        onward, opening = prospects.baddbmm(hidden, self.keys).chunk(2, -1)

        room = (free[..., None] - self.demands[:, None]).to(mask.dtype)
        direct = (direct + onward).add_(mask).addcmul_(outward, lean)
        direct = direct.addcmul_(
            rivals.log1p().sub_(_USUAL_RIVALS), urgency + self.urgency, value=-1
        )
        direct = direct.addcmul_(filling + self.filling, (room * self.per_demand).clamp_(max=1) - 1)
        direct = direct.masked_fill_(room < 0, -math.inf)
        return torch.cat([direct, (opening + mask).log_softmax(-1) + (closing - _CLOSING)], -1)


class RouteDistribution(Tabulated):
    """A distribution over the feasible solutions, in the tokens of `problems.cvrp.routes`.

    Args:
        tables: Give the logits of each step after the first.
        opening: The first customer: either `[batch, n]` logits, or tokens `[batch, 1 or k]`.
    """

    def __init__(self, tables: RouteTables, opening: Tensor) -> None:
        super().__init__(opening)
        self.tables, self.length = tables, tables.demands.shape[1]
        self._offsets = self.length * torch.arange(len(opening), device=self.device)[:, None]

    def start(self, k: int) -> State:
        """The mask, the last customer, the outlook, the free load and the unserved demand."""
        tables, shape = self.tables, (len(self.opening), k)
        return (
            tables.values.new_zeros(*shape, self.length),
            tables.demands.new_zeros(shape),
            tables.ahead.sum(1, keepdim=True).expand(*shape, -1),
            tables.capacity.expand(shape),
            tables.demands.sum(1, keepdim=True).expand(shape),
        )

    def forced(self, state: State, step: int) -> Tensor | None:
        is_given = step == 0 and not self.opening.is_floating_point()
        return self.opening.expand_as(state[1]) if is_given else None

    def logits(self, state: State, step: int) -> Tensor:
        mask, last, *rest = state
        return self._later(last, mask, *rest) if step else self._opening_logits(mask.shape[1])

    def advance(self, state: State, token: Tensor, step: int) -> State:
        mask, _, outlook, free, unserved = state
        tables, customer = self.tables, token % self.length
        demand = tables.demands.gather(1, customer)
        row = tables.ahead.flatten(0, 1).index_select(0, (customer + self._offsets).flatten())
        return (
            mask.scatter(-1, customer[..., None], -math.inf),
            customer,
            outlook - row.view(outlook.shape),
            free.where(token < self.length, tables.capacity) - demand,
            unserved - demand,
        )

    def step_log_probs(self, sequences: Tensor) -> Tensor:
        """A sequence that does not serve each customer once gets `-inf` throughout."""
        steps = torch.cat(self._first_and_later(sequences), 2)
        return steps.masked_fill(self._is_wrong(sequences)[..., None, None], -math.inf)

    def log_prob(self, sequences: Tensor) -> Tensor:
        parts, tokens = self._first_and_later(sequences), sequences[..., None].tensor_split([1], 2)
        chosen = [steps.gather(-1, token) for steps, token in zip(parts, tokens, strict=False)]
        log_prob = torch.cat(chosen, 2).sum((2, 3))
        return log_prob.masked_fill(self._is_wrong(sequences), -math.inf)

    def _first_and_later(self, sequences: Tensor) -> list[Tensor]:
        """`[batch, k, steps, 2 n]` log-probabilities, in two parts that are dear to join."""
        self._check_sequences(sequences)
        batch, k, n = sequences.shape
        first = self._opening_logits(k).log_softmax(-1)[:, :, None]
        if n == 1:
            return [first]
        every = torch.arange(k * (n - 1), device=self.device).expand(batch, -1)
        later = self._log_probs_at(sequences, every // (n - 1), every % (n - 1) + 1)
        return [first, later.view(batch, k, n - 1, 2 * n)]

    def _is_wrong(self, sequences: Tensor) -> Tensor:
        customers = (sequences % self.length).sort(-1).values
        return (customers != torch.arange(self.length, device=self.device)).any(-1)

    def _loss_of_all_steps(self, sequences: Tensor, coefficients: Tensor) -> Tensor:
        chunks = cache_sized(sequences, self.tables.by_last[0].numel() // 2)
        if not chunks:
            return super()._loss_of_all_steps(sequences, coefficients)
        is_given = not self.opening.is_floating_point()
        openings = self.opening.expand_as(coefficients) if is_given else self.opening

        def part(chunk: Chunk, weights: Tensor, opening: Tensor, *rows: Tensor) -> Tensor:
            own = RouteDistribution(RouteTables(*rows), openings[chunk] if is_given else opening)
            return (weights * own.log_prob(sequences[chunk])).sum()

        weights = coefficients.detach() / len(sequences)
        return sum_in_chunks(part, chunks, weights, openings, *vars(self.tables).values())

    def _opening_logits(self, k: int) -> Tensor:
        n = self.length
        if self.opening.is_floating_point():
            return pad(self.opening, (0, n), value=-math.inf)[:, None].expand(-1, k, -1)
        never = self.tables.values.new_full((len(self.opening), k, 2 * n), -math.inf)
        return never.scatter(-1, self.opening.expand(-1, k)[..., None], 0)

    def _later(self, *state: Tensor) -> Tensor:
        """Mixed precision stays out, so that sampling and scoring see the same distribution."""
        with torch.autocast(self.device.type, enabled=False):
            return self.tables.logits(*state)

    def _log_probs_at(self, sequences: Tensor, sequence: Tensor, step: Tensor) -> Tensor:
        tables, n = self.tables, self.length
        customers = sequences % n
        demands = tables.demands.gather(1, customers.flatten(1)).view_as(customers)
        served = demands.cumsum(-1)
        by_earlier_routes = ((served - demands) * (sequences >= n)).cummax(-1).values
        free = tables.capacity[..., None] - served + by_earlier_routes
        last, free, unserved = (
            along.flatten(1).gather(1, sequence * n + step - 1)
            for along in (customers, free, served[..., -1:] - served)
        )
        place = of_cities(customers.argsort(-1).to(tables.ahead.dtype), sequence)
        is_unserved = (place - (step[..., None] - 1)).clamp_(0, 1)
        with torch.autocast(self.device.type, enabled=False):
            outlook = is_unserved @ tables.ahead
        mask = torch.zeros_like(is_unserved).masked_fill_(is_unserved == 0, -math.inf)
        return self._later(last, mask, outlook, free, unserved).log_softmax(-1)
