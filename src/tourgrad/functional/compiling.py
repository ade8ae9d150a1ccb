"""One switch that sends an object's hot methods through `torch.compile`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import torch

Method = TypeVar("Method", bound=Callable[..., Any])


def begin_step(mode: str, parameters: Iterable[torch.Tensor]) -> None:
    """Call before each training step: CUDA graphs may now reuse the last step's memory.

    A gradient that is still being accumulated may live there, so it is moved out first.
    """
    if mode not in ("reduce-overhead", "max-autotune"):
        return
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad = parameter.grad.clone()
    torch.compiler.cudagraph_mark_step_begin()


def compilable(method: Method) -> Method:
    """Run `method` as one static graph whenever its object's `compile_mode` is set."""

    @functools.wraps(method)
    def dispatch(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.compile_mode is None or torch.compiler.is_compiling():
            return method(self, *args, **kwargs)
        return _compiled(method, self.compile_mode)(self, *args, **kwargs)

    return cast(Method, dispatch)


@functools.cache
def _compiled(method: Callable[..., Any], mode: str) -> Callable[..., Any]:
    return torch.compile(method, mode=mode, dynamic=False)
