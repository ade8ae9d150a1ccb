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
from torch import Tensor

_LEGACY_TORCH = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


class _Dtype:
    def __init__(self, code: str, *_: bool) -> None:
        self.plain = np.dtype(code)
        if self.plain.kind not in "biufSU":
            raise pickle.UnpicklingError(f"it holds an array of {self.plain}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.plain = self.plain.newbyteorder(state[1])


class _Array(np.ndarray):
    def __new__(cls, *_: object) -> _Array:
        return np.empty(0).view(cls)

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran, data = state
        super().__setstate__((version, shape, dtype.plain, fortran, data))


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(data, dtype.plain).copy()  # the pickle could go on to change `data`
    return flat.reshape(shape).transpose(axes) if order == "K" else flat.reshape(shape, order=order)


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.plain).item()


def _view(flat: Tensor, offset: int, shape: Any, strides: Any, *_: object) -> Tensor:
    return flat.as_strided(shape, strides, offset)


def _load_torch(data: bytes) -> Any:
    if not data.startswith(b"PK"):
        return _LegacyTorch(data).read()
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
    "torch._utils._rebuild_tensor": lambda *state: _view(*state),
    "torch._utils._rebuild_tensor_v2": lambda *state: _view(*state),
    **{f"torch.{name}": kind for kind, name in torch.storage._dtype_to_storage_type_map().items()},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _BUILDERS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return _BUILDERS[f"{module}.{name}"]


class _LegacyTorch(_Unpickler):
    """The format of pickled tensors, and of files from before torch 1.6, which torch deems unsafe.

    It is five pickles: three of a header, the values, and the keys of the storages that follow.
    """

    def __init__(self, data: bytes) -> None:
        self.file, self.size = io.BytesIO(data), len(data)
        self.storages: dict[str, Tensor] = {}
        super().__init__(self.file, encoding="latin1")

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _, count, view = saved
        if view or count > self.size:
            raise pickle.UnpicklingError("a storage is not whole")
        return self.storages.setdefault(key, torch.empty(count, dtype=dtype))

    def read(self) -> Any:
        for _ in range(3):
            _Unpickler(self.file).load()
        values = self.load()
        for key in _Unpickler(self.file).load():
            raw = self.storages.pop(key).view(torch.uint8).numpy()
            raw[:] = np.frombuffer(self.file.read(8 + len(raw)), np.uint8, len(raw), offset=8)
        if self.storages:
            raise pickle.UnpicklingError("a storage is missing")
        return values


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
