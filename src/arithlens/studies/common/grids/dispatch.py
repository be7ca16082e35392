"""Getting a grid's unfinished jobs done, on this machine or on a cluster."""

from collections.abc import Container
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from joblib import cpu_count

from arithlens.models.devices import visible_gpus
from arithlens.models.loading import LanguageModel
from arithlens.models.tiny import is_tiny
from arithlens.progress import note, stage
from arithlens.report.wording import counted
from arithlens.runs.jobs import run_jobs
from arithlens.runs.manifest import has_manifest
from arithlens.runs.slurm import Queue
from arithlens.runs.stored import StoredRun, is_complete
from arithlens.settings.jobs import JobSettings
from arithlens.settings.training import RecipeSettings
from arithlens.studies.calls import run_study
from arithlens.training import processes

Jobs = dict[str, RecipeSettings]


@dataclass(frozen=True)
class Dispatch:
    settings: JobSettings
    model: LanguageModel
    jobs: Jobs
    parents: dict[str, str]
    """For each job that goes on training another's model, that other job."""

    def advance(self, folder: Path) -> tuple[dict[str, str], dict[str, str]]:
        """Run or submit the unfinished jobs of the grid in `folder`.

        Returns why each failed job did, and the Slurm id of each that is still to come.
        """
        queue = Queue(folder)
        # Asked first: a job that leaves the queue meanwhile is then found complete below.
        waiting = queue.waiting()
        unfinished = {name: job for name, job in self.jobs.items() if not is_complete(job.folder())}
        queued = {name: job_id for name, job_id in waiting.items() if name in unfinished}
        todo = {name: job for name, job in unfinished.items() if name not in queued}
        if not unfinished:
            queue.tidy()
        if not self.settings.slurm:
            return self._train(todo, queued), queued
        failed = _diverged(todo)
        if chains := self._chains(todo, queued | failed):
            queued |= queue.submit(partial(processes.launch, run_study), chains, self.settings)
        return failed, queued

    def _chains(self, todo: Jobs, held_back: Container[str]) -> list[Jobs]:
        """Jobs to run one after another, so that one array can hold those that depend on others."""
        chains: dict[str, Jobs] = {}
        for name, job in todo.items():
            first = self.parents.get(name, name)
            if first not in held_back and name not in held_back:
                chains.setdefault(first, {})[name] = job
        return list(chains.values())

    def _train(self, todo: Jobs, queued: Container[str]) -> dict[str, str]:
        """Run the jobs on this machine, and return why each failed one did."""
        from_the_start: Jobs = {}
        from_a_parent: Jobs = {}
        for name, job in todo.items():
            if name not in self.parents:
                from_the_start[name] = job
            elif self.parents[name] not in queued:
                from_a_parent[name] = job
        failed = self._train_side_by_side(from_the_start)
        return failed | self._train_side_by_side(from_a_parent)

    def _train_side_by_side(self, jobs: Jobs) -> dict[str, str]:
        if not jobs:
            return {}
        device = self.model.device
        gpus: list[str] = visible_gpus() if device.type == "cuda" and device.index is None else []
        workers = min(self._workers(len(gpus)), len(jobs))
        failed = {}
        with stage(f"Fine-tuning {counted(len(jobs), 'job')}", len(jobs)) as advance:
            for name, failure in run_jobs(run_study, jobs, workers, gpus):
                if failure:
                    note(f"{name}: failed. {failure}")
                    failed[name] = failure
                else:
                    note(f"{name}: done")
                advance(1)
        return failed

    def _workers(self, gpus: int) -> int:
        if self.settings.jobs:
            return self.settings.jobs
        if is_tiny(self.model.source.config) and self.model.device.type == "cpu":
            return cpu_count()
        return max(1, gpus)


def _diverged(jobs: Jobs) -> dict[str, str]:
    """The jobs that diverged, and why. They would again, so they are not worth a cluster's time."""
    failed = {}
    for name, job in jobs.items():
        folder = job.folder()
        if has_manifest(folder) and StoredRun.open(folder).info["status"] == "diverged":
            failed[name] = "Training diverged. Lower --learning-rate."
    return failed
