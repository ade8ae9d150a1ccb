"""Sending the hot functions of a training step through `torch.compile`."""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any, cast

import torch

_log = logging.getLogger(__name__)

_CUDA_GRAPH_MODES = ("reduce-overhead", "max-autotune")
_MOST_VARIANTS = 64  # of one function; beyond its own limit of 8, torch falls back to eager


def begin_step(mode: str, parameters: Iterable[torch.Tensor]) -> None:
    """Call before each training step: CUDA graphs may now reuse the last step's memory.

    A gradient that is still being accumulated may live there, so it is moved out first.
    """
    if mode not in _CUDA_GRAPH_MODES:
        return
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad = parameter.grad.clone()
    torch.compiler.cudagraph_mark_step_begin()


def compiled[Function: Callable[..., Any]](
    function: Function, mode: str | None, name: str
) -> Function:
    """`function` compiled in `mode`, or as it is if that is None. The log calls it `name`.

    It is compiled for the first shapes that it meets, and once more, for all, if they change.
    """
    if mode is None or torch.compiler.is_compiling():
        return function
    return cast(Function, _compile(function, mode, name))


@functools.cache
def _compile(function: Callable[..., Any], mode: str, name: str) -> Callable[..., Any]:
    @torch.compiler.assume_constant_result  # so it runs while tracing, and only then
    def announce() -> bool:
        _log.info(f"Compiling {name}, which can take a minute.")
        return True

    def traced(*args: Any) -> Any:
        announce()
        return function(*args)

    # Torch files its graphs, and the shapes that it has met, under the code and its name.
    traced.__code__ = traced.__code__.replace(co_name=function.__name__)
    graphs = torch.compile(traced, mode=mode)

    def run(*args: Any) -> Any:
        # By default the whole backward pass is traced under autocast, float32 parts included.
        with (
            torch._functorch.config.patch(backward_pass_autocast="off"),
            torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS),
        ):
            return graphs(*args)

    return run
