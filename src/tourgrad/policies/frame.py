"""The coordinates that a policy sees. Costs always see the original ones."""

import torch
from torch import Tensor


def canonical_frame(coords: Tensor, view: int = 0) -> tuple[Tensor, Tensor]:
    """Undo any shift, scaling, rotation and reflection of `coords[batch, n, 2]`.

    The centre moves to the middle of the unit square and the spread becomes that of uniform cities
    in it. The farthest city turns to the right of the centre, and the skew along y becomes
    positive. Returns these coordinates and that city, which tours start from.

    Odd views are mirrored, and each further pair of views takes the next farthest city.
    """
    centred = coords - coords.mean(1, keepdim=True)
    squared = centred.square().sum(-1, keepdim=True)
    place = min(view // 2, coords.shape[1] - 1)
    largest, start = (ranked[:, -1:] for ranked in squared.topk(place + 1, dim=1))
    cos, sin = (of_cities(centred, start[..., 0]) / _nonzero(largest).sqrt()).unbind(-1)
    x, y = (centred / _nonzero(6 * squared.mean(1, keepdim=True)).sqrt()).unbind(-1)
    x, y = x * cos + y * sin, y * cos - x * sin
    y = torch.where(((y**3).sum(1, keepdim=True) < 0) != (view % 2 == 1), -y, y)
    return torch.stack([x, y], -1) + 0.5, start.flatten()


def unit_square(coords: Tensor, view: int = 0) -> Tensor:
    """Fit instances into the unit square, at one scale for both axes.

    An instance that already lies in it and spans at least half of it stays as it is. Views 0 to
    7 are the square's symmetries.
    """
    low, high = coords.amin(1, keepdim=True), coords.amax(1, keepdim=True)
    span = (high - low).amax(-1, keepdim=True)
    fits = ((low >= 0) & (high <= 1)).all(-1, keepdim=True) & (span >= 0.5)
    x, y = torch.where(fits, coords, (coords - low) / _nonzero(span)).unbind(-1)
    x, y = (1 - x if view & 1 else x), (1 - y if view & 2 else y)
    return torch.stack([y, x] if view & 4 else [x, y], -1)


def of_cities(table: Tensor, cities: Tensor) -> Tensor:
    """The rows of `table[batch, n, width]` for `cities[batch, k]`."""
    # `take_along_dim` would tie a compiled graph to one n.
    return table.gather(1, cities[..., None].expand(-1, -1, table.shape[-1]))


def _nonzero(size: Tensor) -> Tensor:
    return size.masked_fill(size == 0, 1)
