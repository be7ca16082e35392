"""The one loop of every sweep: a fit at each layer and position, a few at a time, in parallel."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import length_hint
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from arithlens.progress import stage

_MOST_WORKERS = 8
# A process that has imported NumPy, SciPy and scikit-learn.
_PROCESS_BYTES = 200 * 10**6
# Of a site's features: those that wait, a fold's rows, their scaled copy, and a solver's own.
_FLOAT64_COPIES = 6
_most_bytes: ContextVar[int | None] = ContextVar("most_bytes", default=None)
Layers = Iterable[Any]
"""Yields [row, feature] or [row, position, feature] arrays, one layer after another."""
Item = TypeVar("Item")
Found = TypeVar("Found")


@dataclass(frozen=True)
class Features:
    """What each series has at one site."""

    layer: int
    position: int
    """An index among the captured positions."""
    by_series: dict[str, NDArray]
    """[row, feature]"""


@contextmanager
def workers_within(most_bytes: int | None) -> Iterator[None]:
    """Run only as many fits at once as this much memory holds, and always at least one."""
    token = _most_bytes.set(most_bytes)
    try:
        yield
    finally:
        _most_bytes.reset(token)


def each_site(
    fit: Callable[[Features], Found],
    series: Mapping[str, Layers],
    what: str = "",
    in_processes: bool = False,
) -> Iterator[tuple[int, int, Found]]:
    """The layer, the position and the result of `fit`, in order.

    Threads suit a fit that is nearly all in BLAS. Any other needs processes.
    """
    sites: Iterator[Features] = (
        Features(
            layer,
            position,
            {
                name: x if x.ndim == 2 else x[:, position]
                for name, x in zip(series, arrays, strict=True)
            },
        )
        for layer, arrays in enumerate(zip(*series.values(), strict=True))
        for position in range(1 if arrays[0].ndim == 2 else arrays[0].shape[1])
    )
    layers = length_hint(next(iter(series.values())))
    workers, sites = _count_workers(sites, in_processes)
    in_parallel = _in_processes if in_processes else _in_threads
    # Small fits run several times faster on one BLAS thread each.
    with stage(what, layers) as advance, threadpool_limits(1, "blas"):
        for layer, position, found in in_parallel(partial(_fitted, fit), sites, workers):
            yield layer, position, found
            advance(position == 0)


def _count_workers(sites: Iterator[Features], in_processes: bool) -> tuple[int, Iterator[Features]]:
    """How many fits may run at once, by the size of the first site; and all the sites again."""
    workers = min(cpu_count(), _MOST_WORKERS)
    most_bytes = _most_bytes.get()
    if most_bytes is None or (first := next(sites, None)) is None:
        return workers, sites
    worker_bytes = _PROCESS_BYTES if in_processes else 0
    for features in first.by_series.values():
        gram_size = min(features.shape) ** 2
        worker_bytes += 8 * _FLOAT64_COPIES * (features.size + gram_size)
    return max(1, min(workers, most_bytes // max(1, worker_bytes))), chain(iter([first]), sites)


def _fitted(fit: Callable[[Features], Found], features: Features) -> tuple[int, int, Found]:
    return features.layer, features.position, fit(features)


def _in_processes(
    function: Callable[[Item], Found], items: Iterable[Item], workers: int
) -> Iterator[Found]:
    """With one worker, joblib stays in this process."""
    with parallel_config("loky", inner_max_num_threads=1):
        parallel = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
        yield from parallel(map(delayed(function), items))


def _in_threads(
    function: Callable[[Item], Found], items: Iterable[Item], workers: int
) -> Iterator[Found]:
    waiting = iter(items)
    with ThreadPoolExecutor(workers) as pool:
        # Only a few run ahead, or results would pile up behind a slow consumer.
        running = deque(pool.submit(function, item) for item in islice(waiting, workers))
        while running:
            running.extend(pool.submit(function, item) for item in islice(waiting, 1))
            yield running.popleft().result()
