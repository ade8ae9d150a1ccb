"""Pickles and saved tensors, read without running what they name.

NumPy's own builders take any dtype and buffer, and so can forge objects. These stand in for them.
"""

import io
import pickle
import warnings
from collections import OrderedDict
from typing import Any

import numpy as np
import torch

_LEGACY_TORCH = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


class _Dtype:
    def __init__(self, code: str, *_: bool) -> None:
        self.plain = np.dtype(code)
        if self.plain.kind not in "biufSU":
            raise pickle.UnpicklingError(f"it holds an array of {self.plain}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.plain = self.plain.newbyteorder(state[1])


class _Array(np.ndarray):
    def __new__(cls, *_: object) -> "_Array":
        return np.empty(0).view(cls)

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran, data = state
        super().__setstate__((version, shape, dtype.plain, fortran, data))


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(data, dtype.plain).copy()  # the pickle could go on to change `data`
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.plain).item()


def _load_torch(data: bytes) -> Any:
    allowed: list[Any] = [(builder, name) for name, builder in _NUMPY.items()]
    with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


_NUMPY: dict[str, Any] = {"numpy.dtype": _Dtype, "numpy.ndarray": _Array}
for _core in ("numpy.core", "numpy._core"):
    _NUMPY[f"{_core}.multiarray._reconstruct"] = lambda *_: _Array()
    _NUMPY[f"{_core}.multiarray.scalar"] = lambda *state: _scalar(*state)
    _NUMPY[f"{_core}.numeric._frombuffer"] = lambda *state: _from_buffer(*state)

_BUILDERS = _NUMPY | {
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "collections.OrderedDict": OrderedDict,
    "torch.storage._load_from_bytes": _load_torch,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _BUILDERS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return _BUILDERS[f"{module}.{name}"]


def load(data: bytes) -> Any:
    """The lists, dicts, arrays and tensors that `pickle.dump` or `torch.save` wrote."""
    file = io.BytesIO(data)
    by_torch = data.startswith(b"PK") or _LEGACY_TORCH in data[:32]
    try:
        values = _load_torch(data) if by_torch else _Unpickler(file, encoding="latin1").load()
    except Exception as error:  # torch's message would advise loading the file unsafely
        cause = "it is damaged, or would run code" if by_torch else error
        raise ValueError(f"not a file of plain lists, arrays or tensors: {cause}") from error
    if not by_torch and file.read().strip():
        raise ValueError("more follows the first pickle: save all instances as one list")
    return values
