"""Random numbers that are the same on every device, and with any number of threads.

torch's generators are serial on a CPU, and give other numbers on a GPU. Here each value depends
on its index alone, through integer arithmetic:

1. Word i is the i-th output of SplitMix64 (Steele, Lea and Flood, 2014), seeded with a key.
2. Each word gives four 16-bit numbers.
3. Each of those picks one of the distribution's 65,536 quantiles. For a normal distribution, they
   reach 4.3 standard deviations from the mean.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arithlens.progress import Advance

QUANTILES = 2**16
_VALUES_IN_WORD = 4
# SplitMix64's constants, as signed integers: not every device has unsigned arithmetic.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_FIRST_FACTOR = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_FACTOR = 0x94D049BB133111EB - 2**64
# How many values are drawn at once: what fits a core's cache, and what keeps a GPU busy.
_CPU_CHUNK = 2**17
_DEVICE_CHUNK = 2**24


@cache
def _levels() -> Tensor:
    """The middles of equal steps from 0 to 1."""
    return (torch.arange(QUANTILES, dtype=torch.float64, device="cpu") + 0.5) / QUANTILES


@cache
def _standard_normal() -> Tensor:
    return torch.special.ndtri(_levels())


def normal_quantiles(mean: float = 0.0, std: float = 1.0) -> Tensor:
    return mean + std * _standard_normal()


def uniform_quantiles(low: float = 0.0, high: float = 1.0) -> Tensor:
    return low + (high - low) * _levels()


def draw(tensor: Tensor, quantiles: Tensor, key: int, advance: Advance) -> None:
    """Fill a contiguous tensor with picks among `quantiles`, and report how many were drawn."""
    values = tensor.view(-1)
    table = quantiles.to(tensor.dtype)
    if tensor.is_cpu:
        _draw_on_threads(values, table, key)
    else:
        _draw_on_device(values, table.to(tensor.device), key)
    advance(len(values))


def _draw_on_threads(values: Tensor, table: Tensor, key: int) -> None:
    """With NumPy, whose operations each keep to one thread and release the interpreter's lock."""
    value_bits = _as_integers(values)
    table_bits = _as_integers(table)

    def draw_chunk(start: int) -> None:
        chunk = value_bits[start : start + _CPU_CHUNK]
        words = _split_mix(np.arange(*_words_for(start, len(chunk)), dtype=np.int64), key)
        # No pick is out of range, and a check for that would cost a copy.
        table_bits.take(words.view(np.uint16)[: len(chunk)], out=chunk, mode="clip")

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(draw_chunk, range(0, len(values), _CPU_CHUNK)))


def _draw_on_device(values: Tensor, table: Tensor, key: int) -> None:
    for start in range(0, len(values), _DEVICE_CHUNK):
        chunk = values[start : start + _DEVICE_CHUNK]
        words = _split_mix(torch.arange(*_words_for(start, len(chunk)), device=values.device), key)
        picks = words.view(torch.int16)[: len(chunk)].int() & (QUANTILES - 1)
        chunk.copy_(table.index_select(0, picks))


def _as_integers(values: Tensor) -> np.ndarray:
    """The same memory, since NumPy has no bfloat16."""
    return values.view(torch.uint8).numpy().view(f"u{values.element_size()}")


def _words_for(start: int, count: int) -> tuple[int, int]:
    """The bounds of the words, counted from 1, that hold `count` values from `start` on."""
    first = start // _VALUES_IN_WORD + 1
    last = (start + count - 1) // _VALUES_IN_WORD + 1
    return first, last + 1


def _split_mix(words: Any, key: int) -> Any:
    """Turn an int64 array or tensor of word numbers into those words, in place."""
    words *= _INCREMENT
    words += key
    _fold(words, 30)
    words *= _FIRST_FACTOR
    _fold(words, 27)
    words *= _SECOND_FACTOR
    _fold(words, 31)
    return words


def _fold(words: Any, bits: int) -> None:
    """Compute words ^= words >> bits, with the shift of an unsigned integer."""
    shifted = words >> bits
    shifted &= 2 ** (64 - bits) - 1
    words ^= shifted
