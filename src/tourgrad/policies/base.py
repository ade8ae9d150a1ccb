"""What the built-in policies share: their frame, their first city and their precision."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from tourgrad.arguments import Recorded
from tourgrad.functional import Autoregressive
from tourgrad.functional.compiling import compiled
from tourgrad.networks import weight_of
from tourgrad.policies.critic import ValueNetwork
from tourgrad.policies.decoder import Pointer, TourDistribution
from tourgrad.policies.frame import canonical_frame, unit_square
from tourgrad.problems.tsp.instances import Batch, Fixed
from tourgrad.problems.tsp.metrics import planar

NO_FIXED_EDGES = "fixed edges and regions need a CompactPolicy with fixed_edges=true"


class Policy(Recorded, nn.Module, ABC):
    """A network that turns `coords[batch, n, 2]`, in any unit, into a distribution over tours.

    It is one fast way to be a policy: any module that returns an `Autoregressive` will do.
    """

    compile_mode: str | None = None
    scored_share = 1.0
    fixed_edges = False
    width: int
    opener: nn.Module  # the weights that serve only to choose the first city

    def __init__(self, canonical_frame: bool | None, fixed_start: bool) -> None:
        super().__init__()
        self.asked_frame, self.asked_start = canonical_frame, fixed_start
        self.canonical_frame = canonical_frame is not False
        self.fixed_start = fixed_start or self.canonical_frame

    @abstractmethod
    def tabulate(self, coords: Tensor, fixed: Fixed | None) -> tuple[Pointer, Tensor | None]:
        """The decoder's tables and, unless the start is fixed, the first city's logits.

        The cities lie about the unit square. Only the encoder may run in mixed precision.
        """

    @property
    def knows_fixed_edges(self) -> bool:
        """Whether it has been trained on them."""
        return False

    def forward(
        self, coords: Tensor, view: int = 0, fixed: Fixed | None = None
    ) -> TourDistribution:
        """Each `view` shows the network another symmetric copy of the instances."""
        if not isinstance(coords, Tensor) or coords.ndim != 3 or coords.shape[-1] != 2:
            raise ValueError(f"{type(self).__name__} takes a tensor of coordinates [batch, n, 2]")
        if fixed is not None and not self.fixed_edges:
            raise ValueError(NO_FIXED_EDGES)
        # The frame stays eager: torch's generated CPU code mixes up its instances' coordinates.
        if self.canonical_frame:
            coords, start = canonical_frame(coords, view)
        else:
            coords, start = unit_square(coords, view), coords.new_zeros(len(coords)).long()
        mode = self.compile_mode if self.training else None
        tables = compiled(type(self).tabulate, mode, "the encoder")
        pointer, opening = tables(self, coords.to(weight_of(self).dtype), fixed)
        if fixed is not None:
            start = start.masked_fill(fixed.is_open, 0)
        distribution = TourDistribution(pointer, start[:, None] if opening is None else opening)
        distribution.compile_mode = mode
        distribution.scored_share = self.scored_share if self.training else 1.0
        return distribution

    def _checked(self, embeddings: Tensor, coords: Tensor) -> Tensor:
        """An encoder's result, in the decoder's precision."""
        if embeddings.shape != (*coords.shape[:2], self.width):
            raise ValueError(
                f"the encoder returned shape {tuple(embeddings.shape)}, not [batch, n, width] = "
                f"{(*coords.shape[:2], self.width)}: set the policy's width to match"
            )
        return embeddings.to(coords.dtype)

    @property
    def modes(self) -> dict[str, bool]:
        """What training may settle that the arguments left open. Checkpoints keep it."""
        return {"canonical_frame": self.canonical_frame, "fixed_start": self.fixed_start}

    def set_modes(self, canonical_frame: bool, fixed_start: bool = False) -> None:
        self.canonical_frame = canonical_frame
        self.fixed_start = fixed_start or canonical_frame or self.asked_start
        self.opener.requires_grad_(not self.fixed_start)

    def fix_start(self) -> None:
        """Stop choosing the first city: start from the frame's city, or else from city 0."""
        self.set_modes(self.canonical_frame, fixed_start=True)


def over_tours(policy: nn.Module, batch: Batch, view: int = 0) -> Autoregressive:
    """Any policy's distribution. One that has no frames sees the cities in the unit square."""
    coords = planar(batch.coords, batch.metric, view)
    if isinstance(policy, Policy):
        return policy(coords, view, *filter(None, [batch.fixed]))
    if batch.fixed is not None and not isinstance(policy, ValueNetwork):
        raise ValueError(NO_FIXED_EDGES)
    return policy(unit_square(coords, view).to(weight_of(policy).dtype))


def count_views(policy: nn.Module, cities: int) -> int:
    return 2 * cities if isinstance(policy, Policy) and policy.canonical_frame else 8


def refuse_with_own_encoder(**changed: bool) -> None:
    if names := [name for name, is_changed in changed.items() if is_changed]:
        raise ValueError(f"{' and '.join(names)} would shape the encoder that yours replaces")
