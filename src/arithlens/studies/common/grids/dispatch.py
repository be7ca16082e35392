"""Getting a grid's unfinished jobs done, on this machine or on a cluster."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from joblib import cpu_count

from arithlens.models.devices import visible_gpus
from arithlens.models.loading import LanguageModel
from arithlens.models.tiny import is_tiny
from arithlens.progress import note, stage
from arithlens.runs.jobs import run_jobs
from arithlens.runs.parts import MANIFEST
from arithlens.runs.slurm import Queue
from arithlens.runs.stored import StoredRun
from arithlens.runs.writer import is_complete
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
        """Why each failed job did, and the Slurm id of each that is still to come."""
        queue = Queue(folder)
        # Asked first: a job that leaves the queue meanwhile is then found complete below.
        waiting = queue.waiting()
        unfinished = {name: job for name, job in self.jobs.items() if not is_complete(job.folder())}
        queued = {name: id_ for name, id_ in waiting.items() if name in unfinished}
        todo = {name: job for name, job in unfinished.items() if name not in queued}
        if not unfinished:
            queue.tidy()
        if not self.settings.slurm:
            return self._train(todo, queued), queued
        failed = _diverged(todo)
        if chains := self._chains(todo, queued | failed):
            queued |= queue.submit(partial(processes.launch, run_study), chains, self.settings)
        return failed, queued

    def _chains(self, todo: Jobs, held: dict[str, str]) -> list[Jobs]:
        """Jobs to run one after another, so that one array can hold those that depend on others."""
        chains: dict[str, Jobs] = {}
        for name, job in todo.items():
            if (first := self.parents.get(name, name)) not in held and name not in held:
                chains.setdefault(first, {})[name] = job
        return list(chains.values())

    def _train(self, todo: Jobs, queued: dict[str, str]) -> dict[str, str]:
        """Run the jobs on this machine, and return why each failed one did."""
        failed: dict[str, str] = {}
        device, parents = self.model.device, self.parents
        gpus: list[str] = visible_gpus() if device.type == "cuda" and device.index is None else []
        spread = is_tiny(self.model.source.config) and device.type == "cpu"
        workers = self.settings.jobs or (cpu_count() if spread else max(1, len(gpus)))
        for later in (False, True):
            jobs = {
                name: job
                for name, job in todo.items()
                if (name in parents) == later and parents.get(name) not in queued
            }
            if not jobs:
                continue
            with stage(f"Fine-tuning {len(jobs)} job{'s' * (len(jobs) > 1)}", len(jobs)) as advance:
                for name, failure in run_jobs(run_study, jobs, min(workers, len(jobs)), gpus):
                    note(f"{name}: failed. {failure}" if failure else f"{name}: done")
                    if failure:
                        failed[name] = failure
                    advance(1)
        return failed


def _diverged(jobs: Jobs) -> dict[str, str]:
    """These would diverge again, so they are not worth a cluster's time."""
    begun = {name: job.folder() for name, job in jobs.items() if (job.folder() / MANIFEST).exists()}
    return {
        name: "Training diverged. Lower --learning-rate."
        for name, folder in begun.items()
        if StoredRun.open(folder).info["status"] == "diverged"
    }
