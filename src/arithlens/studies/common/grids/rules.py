"""A grid of fine-tunes on rules, and comparisons between its cells."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from arithlens.datasets.problems import group_numbers_in
from arithlens.datasets.training_task import TrainingTask
from arithlens.runs.stored import StoredRun
from arithlens.stats.intervals import paired_difference
from arithlens.stats.metrics import Conditions, Metric, Metrics
from arithlens.studies.common.grids.grid import Cell, Finished, Grid
from arithlens.studies.common.grids.settings import GridSettings
from arithlens.studies.finetune.job import RuleJob


class RuleGrid(Grid):
    def __init__(self, settings: GridSettings):
        super().__init__(settings)
        self._fine_tune = settings.with_preset().fine_tune
        self.tasks: dict[Cell, TrainingTask] = {}
        """What each cell trains on, at the first seed."""

    def fine_tune(
        self,
        label: str,
        conditions: Conditions | None = None,
        after: Cell | None = None,
        steps: Callable[[int], int | None] = lambda seed: None,
        **options: Any,
    ) -> Cell:
        """Add a fine-tune with `options`, and a number of `steps` for each seed."""
        jobs = {
            seed: RuleJob(self._fine_tune(seed=seed, steps=steps(seed), **options), self.source)
            for seed in self.seeds
        }
        cell = self.add(label, jobs, conditions, after)
        self.tasks[cell] = jobs[self.seeds[0]].task
        return cell


def tested(run: StoredRun, stage: str = "after", subset: str = "test") -> pd.DataFrame:
    return run.predictions[(run.predictions.stage == stage) & (run.predictions.subset == subset)]


def accuracy_difference(answers: pd.DataFrame, reference: pd.DataFrame) -> Metric:
    """Accuracy less that of `reference`, paired: both answered the same items in order."""
    pairs = group_numbers_in(answers)
    lead = paired_difference(answers.outcome == "correct", reference.outcome == "correct", pairs)
    return lead.named("difference")


def over_reference(finished: Finished, cell: Cell, reference: Cell) -> Metrics:
    """The difference in test accuracy between two cells, once both have finished."""
    if cell is not reference and cell in finished and reference in finished:
        yield accuracy_difference(tested(finished[cell]), tested(finished[reference]))
