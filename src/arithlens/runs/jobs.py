"""Running the jobs of a grid, so that one's failure or death spares the others."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor
from tqdm import tqdm

from arithlens.errors import ArithlensError
from arithlens.progress import silenced

Job = TypeVar("Job")


def run_jobs(
    work: Callable[[Job], Any], jobs: Mapping[str, Job], workers: int, gpus: Sequence[str] = ()
) -> Iterator[tuple[str, str | None]]:
    """Yield each job's name as it ends, with why it failed, or None. Workers share out `gpus`."""
    if workers == 1:
        yield from ((name, _attempt(work, job)) for name, job in jobs.items())
        return
    # One pool per worker: a process that is killed takes its whole pool with it.
    threads = str(max(1, cpu_count() // workers))
    environment = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), threads
    )
    own = [{"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {} for i in range(workers)]
    pools = [_new_worker(environment | variables) for variables in own]
    waiting, idle = list(jobs), list(range(workers))
    running: dict[Future[str | None], tuple[str, int]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                name, slot = waiting.pop(0), idle.pop(0)
                running[pools[slot].submit(_attempt, work, jobs[name])] = name, slot
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, slot = running.pop(future)
                try:
                    failure = future.result()
                except BrokenProcessPool:
                    failure = "Its process was killed, perhaps for lack of memory. Lower --jobs."
                    pools[slot] = _new_worker(environment | own[slot])
                idle.append(slot)
                yield name, failure
    finally:
        for slot, pool in enumerate(pools):
            pool.shutdown(kill_workers=slot not in idle)


def _attempt(work: Callable[[Job], Any], job: Job) -> str | None:
    try:
        with silenced():
            work(job)
    except Exception as error:
        return (
            str(error) if isinstance(error, ArithlensError) else f"{type(error).__name__}: {error}"
        )
    return None


def _new_worker(environment: dict[str, str]) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=environment)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does: an orphan would keep its run locked."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Its usual lock is a semaphore, which a worker that is stopped would leave behind.
    tqdm.set_lock(threading.RLock())

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
