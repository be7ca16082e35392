"""A study made of fine-tunes: cells, repeated over seeds, each a child run."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import cpu_count

from arithlens.errors import ArithlensError
from arithlens.evaluation.seeds import across_seeds
from arithlens.experiments.study import Findings, conduct
from arithlens.models.devices import visible_gpus
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.tiny import is_tiny
from arithlens.progress import note, stage
from arithlens.runs.jobs import run_jobs
from arithlens.runs.run import MANIFEST, Run
from arithlens.runs.slurm import Queue, refuse_to_overwrite_submitted, require_slurm
from arithlens.runs.tables import Record, records
from arithlens.runs.writer import RunWriter, is_complete
from arithlens.settings.grids import JobSettings
from arithlens.settings.training import RecipeSettings
from arithlens.training import processes
from arithlens.training.job import Job

_NUMBERS = dict.fromkeys(("value", "low", "high", "n"), float)
_WORDS = str.maketrans({"+": " plus ", "-": " minus ", "*": " times ", "%": " mod ", "/": " div "})


@dataclass(frozen=True, eq=False)
class Cell:
    name: str
    conditions: dict[str, Any]
    """Added to its rows of metrics and predictions."""
    by_seed: Mapping[int, Job]
    after: "Cell | None"
    """The cell whose model this one goes on training."""


Finished = dict[Cell, Run]
"""The finished runs of one seed."""


class Grid:
    def __init__(self, settings: JobSettings, run_job: Callable[[Any], Run]):
        """`run_job` takes a job's settings. It is a module's function, so that it can be sent."""
        self._asked, self._settings = settings, settings.with_preset()
        self._run_job = run_job
        self.source = find_model(settings.model, settings.revision, settings.trust_remote_code)
        # A login node has no GPU, and perhaps no room for the weights.
        self._model = LanguageModel(
            self.source, "cpu" if settings.slurm else settings.device, settings.dtype
        )
        self.seeds = range(settings.seed, settings.seed + (self._settings.seeds or 1))
        self.cells: list[Cell] = []
        self.details: dict[str, Any] = {}
        """Entries for run.json."""

    def add(
        self,
        label: str,
        by_seed: Mapping[int, Job],
        conditions: dict[str, Any] | None = None,
        after: Cell | None = None,
    ) -> Cell:
        """Add a job for each seed. It is checked now."""
        words = re.findall(r"\w+", label.translate(_WORDS))
        name = "-".join([f"{len(self.cells) + 1:02}", *words])
        by_seed[self.seeds[0]].check()
        self.cells.append(Cell(name[:60], conditions or {}, by_seed, after))
        return self.cells[-1]

    def plan(self) -> list[dict[str, Any]]:
        return [
            {"job": _job_name(cell, seed), **cell.by_seed[seed].describe()}
            for cell in self.cells
            for seed in self.seeds
        ]

    def run(
        self,
        compare: Callable[[Finished], Iterable[Record]] = lambda finished: (),
        constants: Callable[[], Iterable[Record]] = tuple,
    ) -> Run:
        """`compare` adds rows for one seed; `constants` adds rows that no seed affects."""
        if self._asked.slurm:
            require_slurm()
        if self._asked.overwrite:
            refuse_to_overwrite_submitted(self._asked)
        return conduct(self._asked, partial(self._work, compare, constants), self)

    def identity(self) -> dict[str, Any]:
        elsewhere = {"device": "Slurm", "dtype": self._asked.dtype}
        return self._model.identity() | (elsewhere if self._asked.slurm else {})

    def check(self) -> None:
        if not self._asked.slurm:
            self._model.check()

    def _work(
        self,
        compare: Callable[[Finished], Iterable[Record]],
        constants: Callable[[], Iterable[Record]],
        writer: RunWriter,
    ) -> Findings:
        folder, source, queue = writer.path / "jobs", self.source, Queue(writer.path)
        # Asked first: a job that leaves the queue meanwhile is then found complete below.
        queued = queue.waiting()
        unfinished = self._unfinished(folder)
        queued = {name: id_ for name, id_ in queued.items() if name in unfinished}
        todo = {name: job for name, job in unfinished.items() if name not in queued}
        failed = _diverged(todo) if self._asked.slurm else self._train(todo, queued)
        if self._asked.slurm and (chains := self._chains(todo, queued | failed)):
            queued |= queue.submit(partial(processes.launch, self._run_job), chains, self._asked)
        if not unfinished:
            queue.tidy()
        metrics: list[dict[str, Any]] = []
        predictions: list[Record] = []
        blew_up = []
        for seed in self.seeds:
            names = {cell: _job_name(cell, seed) for cell in self.cells}
            finished = {
                c: Run.open(folder / name)
                for c, name in names.items()
                if is_complete(folder / name)
            }
            for cell, child in finished.items():
                metrics += [row | cell.conditions for row in records(child.metrics)]
                predictions += _predictions(cell, child)
                blew_up += [names[cell]] * child.info["blew_up"]
            metrics += [{**row, "seed": seed} for row in compare(finished)]
        if queued and not metrics:
            return Findings([], details={"queued": queued}, status="submitted")
        if not metrics:
            raise ArithlensError(f"Every job failed. The first: {next(iter(failed.values()))}")
        metrics = [row | {"model": self._asked.model} for row in metrics]
        pooled = across_seeds(pd.DataFrame(metrics).astype(_NUMBERS), same_items=bool(source.task))
        details = {
            **self.details,
            "seeds": list(self.seeds),
            "from_scratch": source.random_seed is not None,
            "failed": failed,
            "queued": queued,
            "blew_up": blew_up,
        }
        status = "incomplete" if failed else "submitted" if queued else "complete"
        return Findings([*records(pooled), *constants(), *metrics], predictions, details, status)

    def _unfinished(self, folder: Path) -> dict[str, RecipeSettings]:
        return {
            _job_name(cell, seed): _child_settings(cell, seed, folder)
            for cell in self.cells
            for seed in self.seeds
            if not is_complete(folder / _job_name(cell, seed))
        }

    @property
    def _parents(self) -> dict[str, str]:
        """For each job that goes on training another's model, that other job."""
        return {
            _job_name(cell, seed): _job_name(cell.after, seed)
            for cell in self.cells
            for seed in self.seeds
            if cell.after
        }

    def _chains(
        self, todo: dict[str, RecipeSettings], held: dict[str, str]
    ) -> list[dict[str, RecipeSettings]]:
        """Jobs to run one after another, so that one array can hold those that depend on others."""
        chains: dict[str, dict[str, RecipeSettings]] = {}
        for name, job in todo.items():
            if (first := self._parents.get(name, name)) not in held and name not in held:
                chains.setdefault(first, {})[name] = job
        return list(chains.values())

    def _train(self, todo: dict[str, RecipeSettings], queued: dict[str, str]) -> dict[str, str]:
        """Run the jobs on this machine, and return why each failed one did."""
        failed: dict[str, str] = {}
        device, parents = self._model.device, self._parents
        gpus: list[str] = visible_gpus() if device.type == "cuda" and device.index is None else []
        spread = is_tiny(self.source.config) and device.type == "cpu"
        workers = self._settings.jobs or (cpu_count() if spread else max(1, len(gpus)))
        for later in (False, True):
            jobs = {
                name: job
                for name, job in todo.items()
                if (name in parents) == later and parents.get(name) not in queued
            }
            if not jobs:
                continue
            with stage(f"Fine-tuning {len(jobs)} job{'s' * (len(jobs) > 1)}", len(jobs)) as advance:
                for name, failure in run_jobs(self._run_job, jobs, min(workers, len(jobs)), gpus):
                    note(f"{name}: failed. {failure}" if failure else f"{name}: done")
                    if failure:
                        failed[name] = failure
                    advance(1)
        return failed


def _diverged(jobs: dict[str, RecipeSettings]) -> dict[str, str]:
    """These would diverge again, so they are not worth a cluster's time."""
    begun = {name: job.folder() for name, job in jobs.items() if (job.folder() / MANIFEST).exists()}
    return {
        name: "Training diverged. Lower --learning-rate."
        for name, folder in begun.items()
        if Run.open(folder).info["status"] == "diverged"
    }


def _job_name(cell: Cell, seed: int) -> str:
    return f"{cell.name}-seed{seed}"


def _child_settings(cell: Cell, seed: int, folder: Path) -> RecipeSettings:
    settings = replace(cell.by_seed[seed].settings, out=folder / _job_name(cell, seed))
    if cell.after is None:
        return settings
    model = str(folder / _job_name(cell.after, seed))
    return replace(settings, model=model, revision=None, lora_rank=None, lora_alpha=None)


def _predictions(cell: Cell, child: Run) -> Iterator[Record]:
    conditions = child.metrics.filter(["rule", "digits", "format", "train_size", "seed"])
    shared, rows = records(conditions[:1])[0], child.predictions
    after = rows[rows.stage == "after"] if "stage" in rows else rows
    return (row | shared | cell.conditions for row in records(after))
