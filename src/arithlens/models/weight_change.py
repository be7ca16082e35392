"""How far training moved a model's weights: ‖tuned − base‖ / ‖base‖, in the Frobenius norm."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from arithlens.models.adapters import folded
from arithlens.models.parts import member_at

# How many weights are in float64 at once.
_WIDENED = 2**22


@dataclass(frozen=True)
class WeightChange:
    """Sums of squares."""

    of_difference: float = 0.0
    of_base: float = 0.0

    def __add__(self, other: "WeightChange") -> "WeightChange":
        return WeightChange(self.of_difference + other.of_difference, self.of_base + other.of_base)

    @property
    def relative(self) -> float:
        """NaN where there are no weights, or all were zero."""
        return math.sqrt(self.of_difference / self.of_base) if self.of_base else math.nan


@torch.no_grad()
def weight_change(base: nn.Module, tuned: nn.Module, paths: Iterable[str]) -> WeightChange:
    """Over all the weights at `paths`, with any adapter counted as merged."""
    change = WeightChange()
    for path in paths:
        old_weights = _weights_of(member_at(base, path))
        new_weights = _weights_of(member_at(tuned, path))
        for old, new in zip(old_weights, new_weights, strict=True):
            change += _between(old.flatten(), new.flatten())
    return change


def _between(old: Tensor, new: Tensor) -> WeightChange:
    # Not every device has float64.
    device = old.device if old.is_cuda else torch.device("cpu")
    squares = torch.zeros(2, dtype=torch.float64, device=device)
    for old_slice, new_slice in zip(old.split(_WIDENED), new.split(_WIDENED), strict=True):
        before = old_slice.to(device).double()
        difference = new_slice.to(device).double() - before
        squares += torch.stack([difference @ difference, before @ before])
    return WeightChange(*squares.tolist())


def _weights_of(member: nn.Module | Tensor) -> Iterator[Tensor]:
    """One tensor at a time, so that an offloaded model is never read whole."""
    if isinstance(member, Tensor):
        if isinstance(member, nn.Parameter):
            yield member
        return
    module = folded(member)
    with align_module_device(module):
        yield from module.parameters(recurse=False)
    for child in module.children():
        yield from _weights_of(child)
