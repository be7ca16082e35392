"""Submitting a grid's jobs as one Slurm array, and knowing which are still in the queue."""

import json
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from arithlens.errors import ArithlensError
from arithlens.files import write_json
from arithlens.progress import note
from arithlens.runs.integrity import cut_short, is_cut_short
from arithlens.runs.parts import MANIFEST, SUCCESSOR
from arithlens.runs.stored import StoredRun
from arithlens.settings.jobs import JobSettings

_CORES_PER_GPU = 4


class Queue:
    """The submissions of one run folder."""

    def __init__(self, run: Path):
        self._folder = run.absolute() / "slurm"
        self._record = self._folder / "submitted.json"
        known = self._record.exists()
        if known and is_cut_short(self._record):
            raise cut_short(self._record, "delete it once none of the run's jobs is queued")
        self._ids: dict[str, str] = json.loads(self._record.read_bytes()) if known else {}

    def waiting(self) -> dict[str, str]:
        """The Slurm id of each of the run's jobs that is queued or running."""
        # A run that was moved off the cluster has nothing queued here.
        if not (self._ids and shutil.which("squeue")):
            return {}
        # Not sacct, which submitit asks: a cluster need not keep accounts.
        asked = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
        listed = subprocess.run(asked, capture_output=True, text=True, check=False)
        if listed.returncode:
            raise ArithlensError(
                f"squeue failed, so nothing was submitted: {listed.stderr.strip()}"
            )
        return {name: id_ for name, id_ in self._ids.items() if id_ in listed.stdout.split()}

    def submit(
        self,
        work: Callable[[Any, int], Any],
        chains: Sequence[Mapping[str, Any]],
        settings: JobSettings,
    ) -> dict[str, str]:
        """One array task per chain, which runs its jobs in order. Returns each job's id."""
        executor = _submitit().SlurmExecutor(self._folder)
        gpus = int(settings.device != "cpu") if settings.gpus is None else settings.gpus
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
        for name in (name for chain in chains for name in chain if name in self._ids):
            note(f"{name} ended unfinished. Its log: {self._folder / self._ids[name]}_0_log.out")
        try:
            tasks = executor.map_array(_run_chain, [(work, [*c.values()], gpus) for c in chains])
        except RuntimeError as error:
            raise ArithlensError(f"Slurm refused the jobs. {error}") from error
        ids = {name: t.job_id for chain, t in zip(chains, tasks, strict=True) for name in chain}
        self._ids |= ids
        write_json(self._record, self._ids)
        return ids

    def tidy(self) -> None:
        """Remove submitit's pickles, once every job is done. The logs stay."""
        for pickle in self._folder.glob("*.pkl"):
            pickle.unlink()


def refuse_to_overwrite_submitted(settings: JobSettings) -> None:
    for folder in (settings.folder(), settings.folder() / SUCCESSOR):
        _refuse_submitted(folder, settings)


def _refuse_submitted(folder: Path, settings: JobSettings) -> None:
    if queued := Queue(folder).waiting():
        raise ArithlensError(
            "Slurm jobs would still write to this run. Before --overwrite, cancel them: "
            f"scancel {' '.join(dict.fromkeys(queued.values()))}"
        )
    info = StoredRun.open(folder).info if (folder / MANIFEST).exists() else {}
    if (info.get("status"), info.get("command_line")) == ("submitted", settings.command_line()):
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


def _run_chain(task: tuple[Callable[[Any, int], Any], list[Any], int]) -> None:
    work, jobs, gpus = task
    for job in jobs:
        work(job, gpus)
