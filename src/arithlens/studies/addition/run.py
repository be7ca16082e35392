"""A fine-tune for each style and seed, tested in and beyond the lengths that it trained on.

1. `AdditionStudy` is a grid, whose jobs are each one run of `AdditionArmStudy`.
2. For one job, `job.py` draws the sums, and `datasets/styles.py` writes their answers in its style.
3. `common/training.py` trains the model, which then answers every test sum.
4. `scores.py` turns the graded answers into metrics, which `report.py` and `figures.py` show.
"""

from dataclasses import asdict

import pandas as pd

from arithlens.datasets.styles import FAILURES
from arithlens.datasets.sums import BEYOND
from arithlens.engine.engine import Engine
from arithlens.files import Record
from arithlens.progress import stage
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import under
from arithlens.studies.addition.job import AdditionJob
from arithlens.studies.addition.scores import addition_metrics
from arithlens.studies.addition.settings import AdditionArmSettings, AdditionSettings
from arithlens.studies.common.grids.grid import Grid
from arithlens.studies.common.training import TrainingStudy
from arithlens.studies.study import Results

_BY_LENGTH = ("in_range", "shorter", *BEYOND)


class AdditionStudy(Grid):
    def __init__(self, settings: AdditionSettings):
        super().__init__(settings)
        for style in settings.styles:
            jobs = {
                seed: AdditionJob(settings.arm(style, seed), self.source) for seed in self.seeds
            }
            self.add(style, jobs)
            self.details.setdefault("arms", {})[style] = _arm(jobs[settings.seed])


class AdditionArmStudy(TrainingStudy):
    job: AdditionJob

    def __init__(self, settings: AdditionArmSettings):
        super().__init__(AdditionJob(settings))

    def plan(self) -> list[Record]:
        return [{"job": self.job.style.name, **self.job.describe()}]

    def measure(self, writer: RunWriter) -> Results:
        job = self.job
        count = len(job.tests.problems)
        writer.record(style=asdict(job.style), arms={job.style.name: _arm(job)})
        trained, learning = self.train(writer)
        with stage(f"Testing {count:,} sums", count) as advance:
            predictions = job.tests.score(Engine.of(trained), advance).predictions

        subsets = []
        for name, sums in job.test_sets.items():
            subsets += [name for _ in sums]
        shared = {"style": job.style.name, "seed": job.settings.seed}
        for row, subset in zip(predictions, subsets, strict=True):
            row |= {"subset": subset, **_lengths(row, subset), **shared}
        metrics = addition_metrics(pd.DataFrame(predictions), FAILURES[job.style.name])
        metrics = under([*metrics, *learning], **shared, model=job.settings.model)
        return Results(metrics, predictions)


def _lengths(row: Record, subset: str) -> Record:
    """The columns for the operands' lengths, which are empty unless the subset goes by those."""
    if subset not in _BY_LENGTH:
        return {"a_digits": None, "b_digits": None}
    return {"a_digits": len(str(row["a"])), "b_digits": len(str(row["b"]))}


def _arm(job: AdditionJob) -> Record:
    """One style's entry under `arms` in run.json."""
    return {
        "train_digits": [job.trained[0], job.trained[-1]],
        "test_digits": [job.tested[0], job.tested[-1]],
        "train_size": len(job.train_problems),
        "wording": job.settings.wording,
        "steps": job.steps,
        "token_limit": job.tests.new_tokens,
        "recipe": asdict(job.recipe),
    }
