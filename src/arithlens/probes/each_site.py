"""The one loop of every sweep: a fit at each layer and position, a few at a time, in parallel."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import length_hint
from typing import Any, TypeVar

import torch
from joblib import Parallel, delayed, parallel_config
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from arithlens.probes.device import CPU, fitting_device
from arithlens.progress import stage

_MOST_WORKERS = 8
# One keeps a GPU busy while the other does its part on the host.
_WORKERS_FOR_A_GPU = 2
# A process that has imported NumPy, SciPy and scikit-learn.
_PROCESS_BYTES = 200 * 10**6
# Of a site's features: those that wait, a fold's rows, their scaled copy, and a solver's own.
_FLOAT64_COPIES = 6
_most_bytes: ContextVar[int | None] = ContextVar("most_bytes", default=None)

Layers = Iterable[Any]
"""Yields [row, feature] or [row, position, feature] arrays, one layer after another."""
Item = TypeVar("Item")
Result = TypeVar("Result")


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
    fit: Callable[[Features], Result],
    series: Mapping[str, Layers],
    what: str = "",
    in_processes: bool = False,
) -> Iterator[tuple[int, int, Result]]:
    """Yield the layer, the position and the result of `fit` at each site, in order.

    `what` names the progress bar. Threads suit a fit that is nearly all in torch or BLAS, and any
    other needs processes.
    """
    first_series = next(iter(series.values()))
    layer_count = length_hint(first_series)
    workers, sites = _count_workers(_sites_of(series), in_processes)
    in_parallel = _in_processes if in_processes else _in_threads
    with stage(what, layer_count) as advance:
        for layer, position, result in in_parallel(partial(_fit_at, fit), sites, workers):
            yield layer, position, result
            if position == 0:
                advance(1)


def _sites_of(series: Mapping[str, Layers]) -> Iterator[Features]:
    """Yield the features of each site, reading one layer of every series at a time."""
    for layer, arrays in enumerate(zip(*series.values(), strict=True)):
        positions = 1 if arrays[0].ndim == 2 else arrays[0].shape[1]
        for position in range(positions):
            by_series = {}
            for name, array in zip(series, arrays, strict=True):
                by_series[name] = array if array.ndim == 2 else array[:, position]
            yield Features(layer, position, by_series)


def _count_workers(sites: Iterator[Features], in_processes: bool) -> tuple[int, Iterator[Features]]:
    """Return how many fits may run at once, and `sites` with the one that was measured put back."""
    workers = min(torch.get_num_threads(), _MOST_WORKERS)
    if fitting_device() != CPU and not in_processes:
        workers = min(workers, _WORKERS_FOR_A_GPU)
    most_bytes = _most_bytes.get()
    if most_bytes is None:
        return workers, sites
    first = next(sites, None)
    if first is None:
        return workers, sites
    with_room = most_bytes // max(1, _worker_bytes(first, in_processes))
    # `chain` keeps its arguments, but a spent iterator lets go of the first site's arrays.
    return max(1, min(workers, with_room)), chain(iter([first]), sites)


def _worker_bytes(site: Features, in_processes: bool) -> int:
    """Estimate the memory that one fit takes at a site of this size."""
    total = _PROCESS_BYTES if in_processes else 0
    for features in site.by_series.values():
        gram_size = min(features.shape) ** 2
        total += 8 * _FLOAT64_COPIES * (features.size + gram_size)
    return total


def _fit_at(fit: Callable[[Features], Result], site: Features) -> tuple[int, int, Result]:
    return site.layer, site.position, fit(site)


def _in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield each item's result, in order. With one worker, joblib stays in this process."""
    with parallel_config("loky", inner_max_num_threads=1):
        parallel = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
        yield from parallel(map(delayed(function), items))


def _in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """Yield each item's result, in order."""
    running: deque[Future[Result]] = deque()
    with _pool_that_shares_threads(workers) as pool:
        for item in items:
            running.append(pool.submit(copy_context().run, function, item))
            # Only a few run ahead, or results would pile up behind a slow consumer.
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@contextmanager
def _pool_that_shares_threads(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Small fits run several times faster side by side than each on all of torch's threads."""
    threads = torch.get_num_threads()
    share = max(1, threads // workers)
    try:
        with (
            threadpool_limits(share, "blas"),
            ThreadPoolExecutor(workers, initializer=partial(_use_threads, share)) as pool,
        ):
            yield pool
    finally:
        # A worker's number also becomes that of any later thread.
        torch.set_num_threads(threads)


def _use_threads(count: int) -> None:
    # Torch sets a thread's number when it is first asked, which would undo ours.
    torch.get_num_threads()
    torch.set_num_threads(count)
