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
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")


def run_jobs(
    work: Callable[[Job], Any], jobs: Mapping[str, Job], workers: int, gpus: Sequence[str] = ()
) -> Iterator[tuple[str, str | None]]:
    """Yield each job's name as it ends, with why it failed, or None. Workers share out `gpus`."""
    if workers == 1:
        for name, job in jobs.items():
            yield name, _attempt(work, job)
        return
    environments = [_environment(slot, workers, gpus) for slot in range(workers)]
    # One pool per worker: a process that is killed takes its whole pool with it.
    pools = [_new_worker(environment) for environment in environments]
    waiting = list(jobs)
    idle = list(range(workers))
    running: dict[Future[str | None], tuple[str, int]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                name = waiting.pop(0)
                slot = idle.pop(0)
                future = pools[slot].submit(_attempt, work, jobs[name])
                running[future] = (name, slot)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, slot = running.pop(future)
                try:
                    failure = future.result()
                except BrokenProcessPool:
                    failure = "Its process was killed, perhaps for lack of memory. Lower --jobs."
                    pools[slot] = _new_worker(environments[slot])
                idle.append(slot)
                yield name, failure
    finally:
        for slot, pool in enumerate(pools):
            pool.shutdown(kill_workers=slot not in idle)


def _environment(slot: int, workers: int, gpus: Sequence[str]) -> dict[str, str]:
    """The variables that give one worker its share of the cores, and its GPU."""
    threads = str(max(1, cpu_count() // workers))
    environment = dict.fromkeys(_THREAD_VARIABLES, threads)
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
    return environment


def _attempt(work: Callable[[Job], Any], job: Job) -> str | None:
    """Do the job, and return why it failed if it did."""
    try:
        with silenced():
            work(job)
    except ArithlensError as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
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
