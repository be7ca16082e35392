"""Where probes are fitted, and in what precision. Arrays go in and come out as NumPy's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

CPU = torch.device("cpu")
# From this many numbers on, a fit on the CPU is slow enough for float32 to be worth its rounding.
_LARGE = 250_000
# The ranges of a feature within which float32 holds its squares, and their sum over all the rows.
_NARROWEST = 1e-15
_WIDEST = 1e12
_device: ContextVar[torch.device] = ContextVar("device", default=CPU)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@contextmanager
def fitting_on(device: torch.device) -> Iterator[None]:
    """Within it, probes are fitted on `device`. Apple's has no float64, so they stay on the CPU."""
    token = _device.set(CPU if device.type == "mps" else device)
    try:
        yield
    finally:
        _device.reset(token)


def fitting_device() -> torch.device:
    return _device.get()


def on_the_cpu_if_full(fit: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Return `fit`, tried again on the CPU if a model has left it no room on the device."""

    @wraps(fit)
    def wherever_there_is_room(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return fit(*args, **kwargs)
        except torch.OutOfMemoryError:
            if fitting_device() == CPU:
                raise
        with fitting_on(CPU):
            return fit(*args, **kwargs)

    return wherever_there_is_room


def quick_dtype(features: NDArray, scores: int = 0) -> torch.dtype:
    """Return the precision for a fit whose rounding can only make the probe a little worse.

    `scores` is how many class scores each step computes, which can far outnumber the features.
    A GPU keeps float64, since a user's settings may round its float32 products to 10 bits.
    """
    is_large = max(features.size, scores) >= _LARGE and features.dtype == np.float32
    if is_large and fitting_device() == CPU and _squares_fit_float32(features):
        return torch.float32
    return torch.float64


def _squares_fit_float32(features: NDArray) -> bool:
    ranges = features.max(axis=0).astype(np.float64) - features.min(axis=0)
    varying = ranges[ranges > 0]
    return bool(((varying >= _NARROWEST) & (varying <= _WIDEST)).all())


def as_tensor(values: ArrayLike, dtype: torch.dtype = torch.float64) -> Tensor:
    """Return a copy on the fitting device."""
    array = np.array(values, order="C")
    if not array.dtype.isnative or array.dtype.type is np.longdouble:
        array = array.astype(np.float64)  # Torch reads neither.
    # Widened there, so that fewer bytes cross.
    return torch.from_numpy(array).to(fitting_device()).to(dtype)


def as_array(values: Tensor) -> NDArray[np.float64]:
    return values.cpu().double().numpy()
