"""Partial-product diagnostics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.summary import (
    GAP,
    Picture,
    Report,
    Summary,
    Table,
    one,
    percent,
    points,
    select,
    share,
)
from arithlens.runs.stored import StoredRun
from arithlens.stats.metrics import Conditions
from arithlens.studies.common.grids import published
from arithlens.studies.common.grids import report as grids


@dataclass(frozen=True)
class _Change:
    """One of the study's three comparisons, and where its differences are among the metrics."""

    title: str
    conditions: Conditions
    method_column: str

    def rows(self, metrics: pd.DataFrame) -> pd.DataFrame:
        return select(metrics, "difference", **self.conditions)


_AT_EQUAL_STEPS = {"series": "partial_then_task"}
_IN_WORDS = (
    _Change("Novel partial products, after training on the task", {"item": "novel"}, "subset"),
    _Change("The task, after training on partial products", {"series": "partial"}, "diagnostic"),
    _Change(
        "Task accuracy after partial products first, against the task alone at equal steps",
        _AT_EQUAL_STEPS,
        "diagnostic",
    ),
)
_DRAWN = (
    _Change("Task → partial products", {"item": "all"}, "subset"),
    _Change("Partial products → task", {"series": "partial"}, "diagnostic"),
    _Change("Both, over the task alone", _AT_EQUAL_STEPS, "diagnostic"),
)


def summarise(run: StoredRun) -> Summary:
    metrics = grids.pooled(run)
    methods = run.info["settings"]["diagnostics"]
    tables = [
        _from_task(metrics, methods),
        _from_partial(metrics, methods),
        _before_task(metrics, methods),
    ]
    findings = [_finding(run, change) for change in _IN_WORDS if len(change.rows(metrics))]
    caveats = grids.unlearnt(run) + grids.caveats(run, compares_before=True)
    # The only comparison that does not lean on the model as it was before training.
    has_finished = len(select(metrics, "difference", **_AT_EQUAL_STEPS)) > 0
    headline = findings[-1] if has_finished else "The comparison at equal steps has not finished."
    return Summary(grids.title(run, "Diagnostics"), findings, tables, caveats, headline)


def _finding(run: StoredRun, change: _Change) -> str:
    rows = change.rows(grids.pooled(run))
    clear = rows[(rows.low > 0) | (rows.high < 0)]
    named = [
        f"{row[change.method_column]} ({row.value * 100:+z.1f})" for _, row in clear.iterrows()
    ]
    outcome = f"changes for {', '.join(named)}" if named else "no clear change"
    if grids.unlearnt(run):
        outcome += ", but no job clearly learnt the task"
    return f"{change.title}: {outcome}{grids.doubts(run)}."


def _from_task(metrics: pd.DataFrame, methods: list[str]) -> Table:
    rows = []
    for method, item in product(methods, ("all", "novel", "seen", "trivial")):
        where = {"series": "task", "subset": method, "item": item}
        before = one(metrics, "accuracy", stage="before", **where)
        after = one(metrics, "accuracy", stage="after", **where)
        if after is None:
            continue
        change = one(metrics, "difference", **where)
        scores = [share(before.value), share(after.value), points(change)]
        theirs = published.TASK_TO_PARTIAL[method] if item == "all" else None
        rows.append([method, item, f"{after.n:,}", *scores, *published.cells(theirs)])
    header = ["Method", "Items", "n", "Before", "After", "Change", *published.HEADER]
    return Table("Trained on the task, tested on partial products", header, rows)


def _from_partial(metrics: pd.DataFrame, methods: list[str]) -> Table:
    rows = []
    for method in methods:
        arm = _arm(metrics, "partial", method)
        learnt = select(arm, "accuracy", subset="validation").tail(1)
        before = select(arm, "accuracy", subset="test", stage="before")
        after = select(arm, "accuracy", subset="test", stage="after")
        cells = [share(row.value.item()) if len(row) else GAP for row in (learnt, before, after)]
        theirs = published.cells(published.PARTIAL_TO_TASK[method])
        rows.append([method, *cells, points(one(arm, "difference")), *theirs])
    header = ["Method", "Own items", "Before", "After", "Change", *published.HEADER]
    return Table("Trained on partial products, tested on the task", header, rows)


def _before_task(metrics: pd.DataFrame, methods: list[str]) -> Table:
    rows = []
    for method in methods:
        both = _arm(metrics, "partial_then_task", method)
        alone = _arm(metrics, "task_alone", method)
        scores = [percent(grids.final_accuracy(arm)) for arm in (both, alone)]
        rows.append([method, *scores, points(one(both, "difference"))])
    header = ["Method", "Partial products, then task", "Task alone", "Difference"]
    return Table("Task accuracy at equal steps", header, rows)


def _arm(metrics: pd.DataFrame, series: str, method: str) -> pd.DataFrame:
    if "diagnostic" not in metrics:
        return metrics[:0]
    return metrics[(metrics.series == series) & (metrics.diagnostic == method)]


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics = grids.pooled(run)
    methods = run.info["settings"]["diagnostics"]
    figure = Figure(figsize=(8.4, 3.2))
    figure.suptitle(grids.title(run, "Diagnostics", in_figure=True))
    panels = figure.subplots(1, 3, sharey=True)
    in_the_paper = (published.TASK_TO_PARTIAL, published.PARTIAL_TO_TASK, None)
    for axes, change, theirs in zip(panels, _DRAWN, in_the_paper, strict=True):
        axes.axvline(0, color=style.GREY, linewidth=0.8)
        rows = change.rows(metrics)
        if len(rows):
            places = rows[change.method_column].map(methods.index)
            plots.dots(axes, places, rows, style.BLUE, label="This run")
        if theirs:
            _plot_published(axes, [theirs[method] for method in methods])
        style.named_rows(axes, methods)
        axes.set(title=change.title, xlabel="Change in accuracy (points)")
        axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:z.0f}")
    style.legend_below(figure, 3)
    yield Picture("diagnostics", "Paired changes in accuracy, with 95% intervals.", figure)


def _plot_published(axes: Axes, by_method: Sequence[Sequence[float]]) -> None:
    """`by_method` has the change in points for each of the paper's models."""
    for index, model in enumerate(published.HEADER):
        changes = pd.DataFrame({"value": [by_model[index] / 100 for by_model in by_method]})
        places = [place + 0.16 * (index + 1) for place in range(len(by_method))]
        plots.dots(axes, places, changes, *style.look(index + 1), label=model)


REPORT = Report(
    summarise,
    draw,
    grids.scores,
    question="Does learning to multiply teach a model the partial products, or the other way "
    "round?",
)
