"""Submitting a grid's jobs as one Slurm array, and knowing which are still in the queue."""

import json
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from arithlens.errors import ArithlensError
from arithlens.files import write_json
from arithlens.progress import note
from arithlens.runs.integrity import cut_short, is_cut_short
from arithlens.runs.manifest import has_manifest
from arithlens.runs.parts import SUCCESSOR
from arithlens.runs.stored import StoredRun
from arithlens.settings.jobs import JobSettings

_CORES_PER_GPU = 4


class Queue:
    """The submissions of one run folder."""

    def __init__(self, run: Path):
        self._folder = run.absolute() / "slurm"
        self._record = self._folder / "submitted.json"
        self._ids = self._submitted_ids()

    def _submitted_ids(self) -> dict[str, str]:
        """The Slurm id of each job that was ever submitted, by the job's name."""
        if not self._record.exists():
            return {}
        if is_cut_short(self._record):
            raise cut_short(self._record, "delete it once none of the run's jobs is queued")
        return json.loads(self._record.read_bytes())

    def waiting(self) -> dict[str, str]:
        """The Slurm id of each of the run's jobs that is queued or running."""
        # A run that was moved off the cluster has nothing queued here.
        if not (self._ids and shutil.which("squeue")):
            return {}
        # Not sacct, which submitit asks: a cluster need not keep accounts.
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
        listed = subprocess.run(command, capture_output=True, text=True, check=False)
        if listed.returncode:
            raise ArithlensError(
                f"squeue failed, so nothing was submitted: {listed.stderr.strip()}"
            )
        in_queue = set(listed.stdout.split())
        return {name: job_id for name, job_id in self._ids.items() if job_id in in_queue}

    def submit(
        self,
        work: Callable[[Any, int], Any],
        chains: Sequence[Mapping[str, Any]],
        settings: JobSettings,
    ) -> dict[str, str]:
        """One array task per chain, which runs its jobs in order. Returns each job's id."""
        executor = _submitit().SlurmExecutor(self._folder)
        gpus = _gpus_for_each_job(settings)
        executor.update_parameters(
            job_name=f"probe-{settings.command.replace(' ', '-')}",
            partition=settings.partition,
            time=settings.time or "4:00:00",
            gres=f"gpu:{gpus}" if gpus else None,
            cpus_per_task=settings.cores or max(1, _CORES_PER_GPU * gpus),
            array_parallelism=settings.jobs or len(chains),
            signal_delay_s=10,
            stderr_to_stdout=True,
        )
        for chain in chains:
            self._note_earlier_logs(chain)
        jobs_by_task = [list(chain.values()) for chain in chains]
        try:
            tasks = executor.map_array(partial(_run_chain, work, gpus), jobs_by_task)
        except RuntimeError as error:
            raise ArithlensError(f"Slurm refused the jobs. {error}") from error
        ids: dict[str, str] = {}
        for chain, task in zip(chains, tasks, strict=True):
            ids |= dict.fromkeys(chain, task.job_id)
        self._ids |= ids
        write_json(self._record, self._ids)
        return ids

    def _note_earlier_logs(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._ids:
                log = self._folder / f"{self._ids[name]}_0_log.out"
                note(f"{name} ended unfinished. Its log: {log}")

    def tidy(self) -> None:
        """Remove submitit's pickles, once every job is done. The logs stay."""
        for pickle in self._folder.glob("*.pkl"):
            pickle.unlink()


def _gpus_for_each_job(settings: JobSettings) -> int:
    if settings.gpus is not None:
        return settings.gpus
    return 0 if settings.device == "cpu" else 1


def refuse_to_overwrite_submitted(settings: JobSettings) -> None:
    for folder in (settings.folder(), settings.folder() / SUCCESSOR):
        _refuse_submitted(folder, settings)


def _refuse_submitted(folder: Path, settings: JobSettings) -> None:
    if queued := Queue(folder).waiting():
        raise ArithlensError(
            "Slurm jobs would still write to this run. Before --overwrite, cancel them: "
            f"scancel {' '.join(dict.fromkeys(queued.values()))}"
        )
    if not has_manifest(folder):
        return
    info = StoredRun.open(folder).info
    if info["status"] == "submitted" and info["command_line"] == settings.command_line():
        raise ArithlensError(
            f"The Slurm jobs of {folder} have not been collected. Leave out --overwrite to collect "
            "them, or delete the folder."
        )


def require_slurm() -> None:
    _submitit()
    if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
        raise ArithlensError("--slurm needs sbatch and squeue. Run it on a cluster's login node.")


def _submitit() -> Any:
    try:
        import submitit
    except ImportError:
        raise ArithlensError(
            "--slurm needs submitit. In the arithlens folder, run: pip install '.[slurm]'"
        ) from None
    return submitit


def _run_chain(work: Callable[[Any, int], Any], gpus: int, jobs: list[Any]) -> None:
    for job in jobs:
        work(job, gpus)
