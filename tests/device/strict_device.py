"""A second device on a machine that has none: real values, with CUDA's rules on mixing devices.

Registering it changes the whole process, so only `checks.py` imports this, in one of its own.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
_setup_privateuseone_for_python_backend("strict")
torch.strict.get_amp_supported_dtype = lambda: [torch.bfloat16]
torch.strict.empty_cache = lambda: None
torch.strict.get_rng_state = torch.strict.set_rng_state = lambda *_: None
DEVICE = torch.device("strict", 0)
# Or moving a model would untie its tied weights.
torch.__future__.set_swap_module_params_on_conversion(True)

_TRANSFERS = {aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READS = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten._unique2}

waits = []
"""The name of each operation so far at which CUDA would have made the host wait for it."""


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.held = values
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def tolist(self):
        waits.append("tolist")
        return self.held.tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def numpy(self, *, force=False):
        raise TypeError("Can't convert a strict device tensor to numpy. Use Tensor.cpu() first.")

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, *args, **kwargs or {})


def _refuse_mixing(function, args, kwargs):
    if function.overloadpacket in _TRANSFERS:
        return
    # As on CUDA, a scalar may stay on the CPU, and so may the indices into a device's tensor.
    takes_cpu_indices = function.overloadpacket in _INDEXING and isinstance(args[0], OnDevice)
    for tensor in tree_leaves((args[2:] if takes_cpu_indices else args, kwargs)):
        if isinstance(tensor, torch.Tensor) and tensor.is_cpu and tensor.ndim:
            raise RuntimeError(f"{function} expected all tensors to be on the same device.")


def _makes_host_wait(function, args, kwargs):
    kind = function.overloadpacket
    if kind is aten.copy_:
        is_queued = args[2:] == (True,)
        return args[0].is_cpu or (args[1].is_cpu and not is_queued)
    if kind is aten._to_copy:
        return (kwargs.get("device") or DEVICE).type == "cpu"
    if kind in _INDEXING:
        # What is on the CPU is copied over first, and a mask's size must be read.
        has_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
        return has_mask or any(getattr(value, "is_cpu", False) for value in tree_leaves(args))
    return kind in _READS


def _run(function, *args, **kwargs):
    _refuse_mixing(function, args, kwargs)
    if _makes_host_wait(function, args, kwargs):
        waits.append(str(function))
    target = kwargs.get("device") or DEVICE
    if target.type == DEVICE.type and "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    given = {id(t.held): t for t in tree_leaves((args, kwargs)) if isinstance(t, OnDevice)}
    held = tree_map(lambda t: t.held if isinstance(t, OnDevice) else t, (args, kwargs))
    result = function(*held[0], **held[1])
    if target.type != DEVICE.type or (function is aten.copy_.default and args[0].is_cpu):
        return result

    def moved(values):
        if not isinstance(values, torch.Tensor):
            return values
        return given[id(values)] if id(values) in given else OnDevice(values)

    return tree_map(moved, result)


def _copy(source, destination, non_blocking=False):
    if source.is_cpu != destination.is_cpu and not non_blocking:
        waits.append("copy")
    getattr(destination, "held", destination).copy_(getattr(source, "held", source))
    return destination


# What makes a tensor from nothing has no `OnDevice` argument to dispatch on.
_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _copy, "PrivateUse1")
for _factory in (aten.empty.memory_format, aten.empty_strided.default):
    _library.impl(_factory, lambda *a, f=_factory, **k: _run(f, *a, **k), "PrivateUse1")
_library.impl(
    "arange.start_out",
    lambda *a, out: OnDevice(torch.arange(*a, dtype=out.dtype)),
    "PrivateUse1",
)
