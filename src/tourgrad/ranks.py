"""The ranks of Lightning's process group. Without one, a process is the only rank."""

from typing import Any

import torch
from torch import Tensor, distributed, nn


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def share_buffers(network: nn.Module) -> None:
    """Give all ranks rank 0's batch-norm statistics, so that they evaluate one network."""
    if world_size() > 1:
        for buffer in network.buffers():
            distributed.broadcast(buffer, 0)


def sum_over_ranks(value: Tensor) -> Tensor:
    if world_size() > 1:
        value = value.clone()
        distributed.all_reduce(value)
    return value


def gather(own: Any) -> list[Any]:
    """Each rank's object."""
    of_each_rank = [own] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(of_each_rank, own)
    return of_each_rank


def interleave(share: list[Any]) -> list[Any]:
    """The whole list, of which each rank has the share `[rank::world_size]`."""
    shares, ranks = gather(share), world_size()
    return [shares[i % ranks][i // ranks] for i in range(sum(map(len, shares)))]


def mean_over_ranks(value: Tensor) -> Tensor:
    return sum_over_ranks(value) / world_size()


def mean_of_others(values: Tensor) -> Tensor:
    """For each instance of `values[batch, k]`, the `[batch, 1]` mean of all ranks' other instances.

    It is 0 for an instance that is alone.
    """
    own = values.mean(-1, keepdim=True, dtype=torch.float64)
    others = max(len(values) * world_size() - 1, 1)
    return ((sum_over_ranks(own.sum()) - own) / others).to(values.dtype)
