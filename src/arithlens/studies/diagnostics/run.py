"""Partial-product diagnostics: task to steps, steps to task, and steps before the task.

1. The constructor lists one fine-tune on multiplication and three for each method, whose steps come
   from `datasets/diagnostics.py`. `common/grids/` runs them.
2. `compare` takes the differences in accuracy, which `report.py` shows.
"""

import functools
from dataclasses import dataclass
from typing import Any

from arithlens.runs.stored import StoredRun
from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.grids.grid import Cell, Finished
from arithlens.studies.common.grids.rules import (
    RuleGrid,
    accuracy_difference,
    over_reference,
    tested,
)
from arithlens.studies.diagnostics.settings import DiagnosticsSettings


@dataclass(frozen=True)
class _Arms:
    partial: Cell
    partial_then_task: Cell
    task_alone: Cell


class DiagnosticsStudy(RuleGrid):
    def __init__(self, asked: DiagnosticsSettings):
        super().__init__(asked)
        settings = asked.with_preset()
        self._epochs = settings.diagnostic_epochs or settings.epochs
        self._multiply = functools.partial(
            self.fine_tune,
            rule="a*b",
            digits=2,
            train_size=settings.train_size,
            bare_digits=settings.bare_digits,
            diagnostic_size=settings.diagnostic_size,
        )
        self._task = self._multiply("task", {"series": "task"}, test_on=settings.diagnostics)
        self._arms = {method: self._add_arms(method) for method in settings.diagnostics}

    def _add_arms(self, method: str) -> _Arms:
        def add(series: str, **options: Any) -> Cell:
            # The size of a diagnostic set varies with the seed, which must not split its rows.
            conditions = {"series": series, "diagnostic": method, "train_size": None}
            return self._multiply(f"{method} {series}", conditions, **options)

        partial = add("partial", train_on=method, epochs=self._epochs)

        def equal_steps(seed: int) -> int:
            return partial.by_seed[seed].steps + self._task.by_seed[seed].steps

        then_task = add("partial_then_task", after=partial)
        return _Arms(partial, then_task, add("task_alone", steps=equal_steps, epochs=None))

    def compare(self, finished: Finished) -> Metrics:
        for method, arms in self._arms.items():
            if self._task in finished:
                yield from _change_on_steps(finished[self._task], method)

            on_task = {"diagnostic": method, "subset": "test"}
            if arms.partial in finished:
                run = finished[arms.partial]
                change = accuracy_difference(tested(run, "after"), tested(run, "before"))
                yield change.where(series="partial", **on_task)
            lead = over_reference(finished, arms.partial_then_task, arms.task_alone)
            yield from under(lead, series="partial_then_task", **on_task)


def _change_on_steps(run: StoredRun, method: str) -> Metrics:
    """How training on the task changed the accuracy on a method's steps, by kind of item."""
    after = tested(run, "after", method)
    before = tested(run, "before", method)
    for item in ("all", *after["item"].unique()):
        is_of_kind = ((after["item"] == item) | (item == "all")).to_numpy()
        change = accuracy_difference(after[is_of_kind], before[is_of_kind])
        yield change.where(series="task", subset=method, item=item)
