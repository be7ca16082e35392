"""A model with its own family's initialisation, in which each large matrix is drawn only once.

torch fills a layer when it is made, and transformers then fills it again. So:

1. The model is built on the CPU by its own code, with torch's generator seeded.
2. A large draw into a weight is only noted, with a key from that generator. So is a constant that
   is then written to a part of it. A write to the whole weight cancels the earlier notes.
3. If any other operation takes that weight, its notes are carried out first.
4. Those that are left at the end are carried out on the device that is to hold the model.

A seed thus gives the same weights on every device, in memory or on disk (see `draws`).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import PreTrainedModel

from arithlens.models.draws import QUANTILES, draw, normal_quantiles, uniform_quantiles
from arithlens.models.skeleton import from_config, skeleton
from arithlens.models.source import ModelSource
from arithlens.progress import Advance, stage

# Up to this size, torch draws a tensor in about the time that its quantiles would take.
_LARGEST_FOR_TORCH = QUANTILES
# Fewer weights are drawn before a bar could be read.
_FEWEST_SHOWN = 10**8

_aten = torch.ops.aten
_QUANTILES_OF: dict[Any, Callable[..., Tensor]] = {
    _aten.normal_.default: normal_quantiles,
    _aten.uniform_.default: uniform_quantiles,
}
_CONSTANT_FILLS = (_aten.zero_.default, _aten.fill_.Scalar)
# After these, memory may be read with no further operation, as by `numpy()`, or in another dtype.
_ESCAPING_VIEWS = (_aten.detach.default, _aten.view.dtype)


def random_model(source: ModelSource, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    """The model of `source.random_seed`, on `device`."""
    if source.starts_training:
        with _seeded(source):
            return from_config(source, dtype).to(device)

    count = skeleton(source, dtype).num_parameters()
    title = "Drawing random weights" if count >= _FEWEST_SHOWN else ""
    with stage(title, count) as advance, torch.inference_mode(False):
        deferred = _DeferredWrites(advance)
        with _seeded(source), deferred:
            module = from_config(source, dtype)
        # Apple's GPUs share the CPU's memory, and not all of them multiply 64-bit integers.
        if device.type not in ("cpu", "mps"):
            module._apply(partial(deferred.moved, device=device))
        deferred.finish()
    return module.to(device)


@contextmanager
def _seeded(source: ModelSource) -> Iterator[None]:
    assert source.random_seed is not None
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(source.random_seed)
        yield


@dataclass(frozen=True)
class _Write:
    """Filling a view of some memory. It keeps no hold on that memory."""

    fill: Callable[[Tensor], object]
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def to(cls, view: Tensor, fill: Callable[[Tensor], object]) -> "_Write":
        return cls(fill, view.dtype, view.shape, view.stride(), int(view.storage_offset()))

    def carry_out(self, memory: Tensor) -> None:
        self.fill(memory.as_strided(self.shape, self.strides, self.offset))


class _DeferredWrites(TorchDispatchMode):
    """Within it, large draws into weights wait until their values are needed."""

    def __init__(self, advance: Advance):
        super().__init__()
        self._advance = advance
        self._waiting: WeakKeyDictionary[UntypedStorage, list[_Write]] = WeakKeyDictionary()
        """In order. The first fills all of the memory. A head that is then tied drops out."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _QUANTILES_OF and _is_large(args[0]) and not kwargs.get("generator"):
            self._note_draw(args[0], partial(_QUANTILES_OF[function], *args[1:]))
            return args[0]
        if function in _CONSTANT_FILLS and self._waits(args[0]):
            self._note(args[0], partial(_fill_with, args[1] if len(args) > 1 else 0))
            return args[0]
        if not function.is_view or function in _ESCAPING_VIEWS:
            for tensor in filter(self._waits, tree_leaves((args, kwargs))):
                self._carry_out(tensor.untyped_storage())
        return function(*args, **kwargs)

    def moved(self, tensor: Tensor, device: torch.device) -> Tensor:
        """Return the tensor on `device`. One that waits is made there, and never on the CPU."""
        if not self._waits(tensor):
            return tensor.to(device)
        if not _is_whole(tensor):
            self._carry_out(tensor.untyped_storage())
            return tensor.to(device)
        made = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        for write in self._waiting[tensor.untyped_storage()]:
            write.carry_out(made)
        return made

    def finish(self) -> None:
        """Carry out what still waits, on the CPU."""
        for storage in list(self._waiting):
            self._carry_out(storage)

    def _waits(self, value: object) -> bool:
        return _has_cpu_memory(value) and value.untyped_storage() in self._waiting

    def _note_draw(self, tensor: Tensor, quantiles: Callable[[], Tensor]) -> None:
        key = int(torch.randint(2**62, (), device="cpu"))

        def fill(view: Tensor) -> None:
            draw(view, quantiles(), key, self._advance)

        if self._waits(tensor) or (isinstance(tensor, nn.Parameter) and _is_whole(tensor)):
            self._note(tensor, fill)
        else:
            fill(tensor.detach())

    def _note(self, tensor: Tensor, fill: Callable[[Tensor], object]) -> None:
        storage = tensor.untyped_storage()
        earlier = [] if _is_whole(tensor) else self._waiting[storage]
        self._waiting[storage] = [*earlier, _Write.to(tensor, fill)]

    def _carry_out(self, storage: UntypedStorage) -> None:
        for write in self._waiting.pop(storage):
            write.carry_out(torch.empty(0, dtype=write.dtype, device="cpu").set_(storage))


def _fill_with(constant: float, view: Tensor) -> None:
    view.fill_(constant)


def _has_cpu_memory(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.is_cpu and value.layout == torch.strided


def _is_large(tensor: Tensor) -> bool:
    """Whether it is worth drawing by `draw`, and can be."""
    can_be_drawn = _has_cpu_memory(tensor) and tensor.is_contiguous() and tensor.is_floating_point()
    return can_be_drawn and tensor.numel() > _LARGEST_FOR_TORCH


def _is_whole(tensor: Tensor) -> bool:
    """Whether it covers all of its memory, in order."""
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
