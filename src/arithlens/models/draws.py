"""Random numbers that are the same on every device, and with any number of threads.

torch's generators are serial on a CPU, and give other numbers on a GPU. Here each value depends
on its index alone, through integer arithmetic:

1. Word i is the i-th output of SplitMix64 (Steele, Lea and Flood, 2014), seeded with a key.
2. Each word gives four 16-bit numbers.
3. Each of those picks one of the distribution's 65,536 quantiles. For a normal distribution, they
   reach 4.3 standard deviations from the mean.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from arithlens.progress import Advance

QUANTILES = 2**16
_VALUES_IN_WORD = 4
# SplitMix64 adds the first to its state. It then computes z = (z ^ (z >> bits)) * factor twice,
# and z ^ (z >> bits) once more.
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None))
# How many values are drawn at once: what fits a core's cache, and what keeps a GPU busy.
_CPU_CHUNK = 2**17
_DEVICE_CHUNK = 2**24
# Most matrices share a table. Making one wakes torch's threads, which then spin beside ours.
_TABLES_KEPT = 4


@cache
def _levels() -> Tensor:
    """The middles of equal steps from 0 to 1."""
    return (torch.arange(QUANTILES, dtype=torch.float64, device="cpu") + 0.5) / QUANTILES


@cache
def _standard_normal() -> Tensor:
    return torch.special.ndtri(_levels())


@lru_cache(_TABLES_KEPT)
def normal_quantiles(mean: float = 0.0, std: float = 1.0) -> Tensor:
    return mean + std * _standard_normal()


@lru_cache(_TABLES_KEPT)
def uniform_quantiles(low: float = 0.0, high: float = 1.0) -> Tensor:
    return low + (high - low) * _levels()


@lru_cache(_TABLES_KEPT)
def _rounded(quantiles: Tensor, dtype: torch.dtype) -> Tensor:
    return quantiles.to(dtype)


def draw(tensor: Tensor, quantiles: Tensor, key: int, advance: Advance) -> None:
    """Fill a contiguous tensor with picks among `quantiles`, and report how many were drawn."""
    values = tensor.view(-1)
    table = _rounded(quantiles, tensor.dtype)
    if tensor.is_cpu:
        _draw_on_threads(values, table, key)
    else:
        _draw_on_device(values, table.to(tensor.device), key)
    advance(len(values))


def _draw_on_threads(values: Tensor, table: Tensor, key: int) -> None:
    """With NumPy, whose operations each keep to one thread and release the interpreter's lock."""
    starts = range(0, len(values), _CPU_CHUNK)
    threads = min(torch.get_num_threads(), len(starts))
    size = math.ceil(len(starts) / threads)
    by_thread = [starts[first : first + size] for first in range(0, len(starts), size)]
    work = partial(_draw_chunks, _as_integers(values), _as_integers(table), key)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, by_thread))


def _draw_chunks(values: np.ndarray, table: np.ndarray, key: int, starts: range) -> None:
    """The same few arrays serve every chunk, so that they stay in the core's cache."""
    increments = np.arange(_CPU_CHUNK // _VALUES_IN_WORD, dtype=np.uint64) * _INCREMENT
    words = np.empty_like(increments)
    shifted = np.empty_like(increments)
    picks = np.empty(_CPU_CHUNK, np.intp)
    for start in starts:
        np.add(increments, _state_at(start, key), out=words)
        for bits, factor in _ROUNDS:
            words ^= np.right_shift(words, bits, out=shifted)
            if factor:
                words *= factor
        picks[:] = words.view(np.uint16)
        chunk = values[start : start + _CPU_CHUNK]
        # No pick is out of range, and a check for that would cost a copy.
        table.take(picks[: len(chunk)], out=chunk, mode="wrap")


def _draw_on_device(values: Tensor, table: Tensor, key: int) -> None:
    """In signed integers, since not every device has unsigned arithmetic."""
    for start in range(0, len(values), _DEVICE_CHUNK):
        chunk = values[start : start + _DEVICE_CHUNK]
        words = torch.arange(math.ceil(len(chunk) / _VALUES_IN_WORD), device=values.device)
        words *= _signed(_INCREMENT)
        words += _signed(_state_at(start, key))
        for bits, factor in _ROUNDS:
            # The mask clears the copies of the sign that a signed shift brings in.
            words ^= (words >> bits) & (2 ** (64 - bits) - 1)
            if factor:
                words *= _signed(factor)
        picks = words.view(torch.int16)[: len(chunk)].int() & (QUANTILES - 1)
        chunk.copy_(table.index_select(0, picks))


def _state_at(index: int, key: int) -> int:
    """SplitMix64's state for the word that holds the value at `index`."""
    return (key + (index // _VALUES_IN_WORD + 1) * _INCREMENT) % 2**64


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


def _as_integers(values: Tensor) -> np.ndarray:
    """The same memory, since NumPy has no bfloat16."""
    return values.view(torch.uint8).numpy().view(f"u{values.element_size()}")
