"""What any `nn.Module` needs in order to serve as a policy."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn


def weight_of(network: nn.Module) -> torch.Tensor:
    """A weight that tells the network's device and precision."""
    return next(network.parameters(), torch.empty(0))


def trained_weights(network: nn.Module) -> list[nn.Parameter]:
    return [param for param in network.parameters() if param.requires_grad]


@contextlib.contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Within this context: no gradients, no dropout, and frozen batch-norm statistics."""
    modes = [(module, module.training) for module in network.modules()]
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def to_device(network: nn.Module, name: str | None = None) -> nn.Module:
    """Move a network to the named device, by default a GPU if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name.startswith("mps"):
        raise ValueError("Apple's GPUs have no float64: use the device cpu")
    try:
        return network.to(name)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(f"cannot use the device {name!r}: {str(error).splitlines()[0]}") from error
