"""What every policy shares: its frame, its first city and its precision."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from tourgrad.functional.compiling import compilable
from tourgrad.policies.decoder import Pointer, TourDistribution
from tourgrad.policies.frame import canonical_frame, unit_square


class Policy(nn.Module, ABC):
    """A network that turns `coords[batch, n, 2]`, in any unit, into a distribution over tours."""

    compile_mode: str | None = None
    opener: nn.Module  # the weights that serve only to choose the first city

    def __init__(self, canonical_frame: bool, fixed_start: bool) -> None:
        super().__init__()
        self.canonical_frame = canonical_frame
        self.fixed_start = fixed_start or canonical_frame

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def encode(self, coords: Tensor) -> Tensor:
        """`[batch, n, width]` embeddings of cities that lie about the unit square."""

    @abstractmethod
    def tabulate(self, coords: Tensor, embeddings: Tensor) -> tuple[Pointer, Tensor | None]:
        """The decoder's tables and, unless the start is fixed, the first city's logits."""

    def forward(self, coords: Tensor, view: int = 0) -> TourDistribution:
        """Each `view` shows the network another symmetric copy of the instances."""
        distribution = TourDistribution(*self._tables(coords, view))
        distribution.compile_mode = self.compile_mode
        return distribution

    @compilable
    def _tables(self, coords: Tensor, view: int) -> tuple[Pointer, Tensor]:
        if self.canonical_frame:
            coords, start = canonical_frame(coords, view)
        else:
            coords, start = unit_square(coords, view), coords.new_zeros(len(coords)).long()
        coords = coords.to(next(self.parameters()).dtype)
        embeddings = self.encode(coords).to(coords.dtype)
        with torch.autocast(coords.device.type, enabled=False):
            pointer, opening = self.tabulate(coords, embeddings)
        return pointer, start[:, None] if opening is None else opening

    def fix_start(self) -> None:
        """Stop choosing the first city: start from the frame's city, or else from city 0."""
        self.fixed_start = True
        self.opener.requires_grad_(False)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon may train: all matrices but those of the input and of a scalar."""
        matrices = (param for param in self.parameters() if param.requires_grad and param.ndim == 2)
        return [matrix for matrix in matrices if min(matrix.shape) > 2]

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Within this context: no gradients, no compiling, and frozen batch-norm statistics."""
        training, compile_mode = self.training, self.compile_mode
        self.eval().compile_mode = None
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(training).compile_mode = compile_mode
