"""A simulated accelerator: its tensors hold CPU values, and mixing devices raises as on CUDA.

`start` switches it on for the rest of the process, so tests reach it through `devices.Device`.
It rests on private parts of torch, and covers neither NCCL, CUDA's own kernels and graphs, nor
any branch on "cuda".
"""

import collections
import functools
import weakref

import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

NAME = "sim"

calls = collections.Counter()  # the operators that a GPU would launch
waits = collections.Counter()  # those for which the host would wait
memory = collections.Counter()  # the bytes of the tensors on the device, `now` and at the `peak`

aten = torch.ops.aten
_COPIES = {aten._to_copy, aten.copy_}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READS = {  # their result, or its shape, depends on the values
    aten._local_scalar_dense,
    aten._unique2,
    aten.bincount,
    aten.equal,
    aten.is_nonzero,
    aten.masked_select,
    aten.nonzero,
    aten.unique_consecutive,
    aten.unique_dim,
}
_PRODUCTS = [
    "gru_cell",
    "addmm",
    "baddbmm",
    "bmm",
    "linear",
    "matmul",
    "mm",
    "scaled_dot_product_attention",
]
_storages = weakref.WeakSet()
_libraries = []  # a registration lasts as long as its library


def start():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    _register_autocast()
    _register_gru()
    _Mode().__enter__()


def _register_autocast():
    """Under autocast, matrix products get the low precision, and all else stays as it is."""
    rest, products = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    rest.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in _PRODUCTS:
        kernel = functools.partial(_in_low_precision, getattr(aten, name))
        products.impl(name, kernel, "AutocastPrivateUse1")
    _libraries.extend([rest, products])


def _register_gru():
    """Torch gives a GRU on any accelerator to a fused kernel, which the CPU lacks."""

    def gru(from_input, from_memory, memory, input_bias, memory_bias):
        x, h = (from_input + input_bias).chunk(3, 1), (from_memory + memory_bias).chunk(3, 1)
        reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
        new = (x[2] + reset * h[2]).tanh()
        return new + keep * (memory - new), new

    _libraries.append(torch.library.Library("aten", "IMPL"))
    _libraries[-1].impl("_thnn_fused_gru_cell", gru, "AutogradPrivateUse1")


def _in_low_precision(operator, *args, **kwargs):
    low = torch.get_autocast_dtype(NAME)
    with torch.autocast(NAME, enabled=False):
        args = [x.to(low) if getattr(x, "dtype", None) == torch.float32 else x for x in args]
        return operator(*args, **kwargs)


class Strategy(SingleDeviceStrategy):
    def __init__(self):
        super().__init__(torch.device(NAME, 0))

    def setup(self, trainer):
        self.precision_plugin.device = NAME  # where it switches autocast on
        super().setup(trainer)


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, *_):
        return torch.get_rng_state()

    def set_rng_state(self, *_):
        pass


class _Mode(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})


class _OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        with torch.inference_mode(held.is_inference()):
            self = cls._make_wrapper_subclass(
                cls, held.shape, dtype=held.dtype, device=torch.device(NAME, 0), **layout
            )
        self.held = held
        _count_memory(held.untyped_storage())
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})

    def __repr__(self):
        return f"OnDevice({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    def __format__(self, spec):
        return format(self.item(), spec)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        if getattr(self, "_is_param", False):
            copy._is_param = True
        return copy


def _count_memory(storage):
    if storage not in _storages:
        _storages.add(storage)
        memory["now"] += storage.nbytes()
        memory["peak"] = max(memory["peak"], memory["now"])
        weakref.finalize(storage, memory.subtract, now=storage.nbytes())


def _is_there(value):
    return isinstance(value, _OnDevice)


def _unwrap(value):
    return value.held if _is_there(value) else value


def _makes_the_host_wait(operator, args, kwargs, to_device):
    kind = operator.overloadpacket
    if kind is aten._to_copy:
        leaves, arrives, later = _is_there(args[0]), to_device, kwargs.get("non_blocking")
    elif kind is aten.copy_:
        leaves, arrives, later = _is_there(args[1]), _is_there(args[0]), any(args[2:])
    elif kind is aten.index:  # a mask is first turned into positions
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        return kind in _READS
    return leaves != arrives and (leaves or not later)


def _run(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    from_device, target = any(map(_is_there, tensors)), kwargs.get("device")
    to_device = from_device if target is None else torch.device(target).type == NAME
    if not from_device and not to_device:
        return operator(*args, **kwargs)
    kind = operator.overloadpacket
    may_mix = kind in _COPIES or (kind in _INDEXING and _is_there(args[0]))
    if from_device and not may_mix and any(t.ndim and not _is_there(t) for t in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device: {operator}")
    if _makes_the_host_wait(operator, args, kwargs, to_device):
        waits[kind.__name__] += 1
    if not (operator.is_view or "empty" in kind.__name__ or kind is aten._unsafe_view):
        calls[kind.__name__] += 1
    given = {id(_unwrap(t)): t for t in tensors} if operator._schema.is_mutable else {}
    args, kwargs = tree_map(_unwrap, (args, kwargs))
    result = operator(*args, **(kwargs if target is None else kwargs | {"device": "cpu"}))
    if kind is aten._conj:
        result = result.resolve_conj()

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        return given[id(value)] if id(value) in given else _OnDevice(value)

    return tree_map(wrap, result) if to_device else result
