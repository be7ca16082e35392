"""Partial-product diagnostics."""

from collections.abc import Iterator

import pandas as pd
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
from arithlens.studies.common.grids import published
from arithlens.studies.common.grids import report as grids


def summarise(run: StoredRun) -> Summary:
    metrics, methods = grids.pooled(run), run.info["settings"]["diagnostics"]
    tables = [build(metrics, methods) for build in (_from_task, _from_partial, _before_task)]
    findings = []
    for subject, conditions, column in (
        (
            "Novel partial products, after training on the task",
            {"item": "novel"},
            "subset",
        ),
        ("The task, after training on partial products", {"series": "partial"}, "diagnostic"),
        (
            "Task accuracy after partial products first, against the task alone at equal steps",
            {"series": "partial_then_task"},
            "diagnostic",
        ),
    ):
        rows = select(metrics, "difference", **conditions)
        if len(rows):
            clear = rows[(rows.low > 0) | (rows.high < 0)]
            named = ", ".join(
                f"{row[column]} ({row.value * 100:+z.1f})" for _, row in clear.iterrows()
            )
            change = f"changes for {named}" if named else "no clear change"
            if grids.unlearnt(run):
                change += ", but no job clearly learnt the task"
            findings.append(f"{subject}: {change}{grids.doubts(run)}.")
    caveats = grids.unlearnt(run) + grids.caveats(run, compares_before=True)
    # The only comparison that does not lean on the model as it was before training.
    finished = len(select(metrics, "difference", series="partial_then_task"))
    headline = findings[-1] if finished else "The comparison at equal steps has not finished."
    return Summary(grids.title(run, "Diagnostics"), findings, tables, caveats, headline)


def _from_task(metrics: pd.DataFrame, methods: list[str]) -> Table:
    rows = []
    for method in methods:
        for item in ("all", "novel", "seen", "trivial"):
            where = {"series": "task", "subset": method, "item": item}
            before, after = (
                one(metrics, "accuracy", stage=s, **where) for s in ("before", "after")
            )
            if after is not None:
                theirs = published.cells(
                    published.TASK_TO_PARTIAL[method] if item == "all" else None
                )
                change = points(one(metrics, "difference", **where))
                scores = f"{share(before.value)}", f"{share(after.value)}"
                rows.append([method, item, f"{after.n:,}", *scores, change, *theirs])
    header = ["Method", "Items", "n", "Before", "After", "Change", *published.HEADER]
    return Table("Trained on the task, tested on partial products", header, rows)


def _from_partial(metrics: pd.DataFrame, methods: list[str]) -> Table:
    rows = []
    for method in methods:
        arm = _arm(metrics, "partial", method)
        learnt = select(arm, "accuracy", subset="validation").tail(1)
        scores = [select(arm, "accuracy", subset="test", stage=s) for s in ("before", "after")]
        shown = [f"{share(rows.value.item())}" if len(rows) else GAP for rows in (learnt, *scores)]
        theirs = published.cells(published.PARTIAL_TO_TASK[method])
        rows.append([method, *shown, points(one(arm, "difference")), *theirs])
    header = ["Method", "Own items", "Before", "After", "Change", *published.HEADER]
    return Table("Trained on partial products, tested on the task", header, rows)


def _before_task(metrics: pd.DataFrame, methods: list[str]) -> Table:
    rows = []
    for method in methods:
        both, alone = (_arm(metrics, s, method) for s in ("partial_then_task", "task_alone"))
        scores = [percent(grids.final_accuracy(arm)) for arm in (both, alone)]
        rows.append([method, *scores, points(one(both, "difference"))])
    header = ["Method", "Partial products, then task", "Task alone", "Difference"]
    return Table("Task accuracy at equal steps", header, rows)


def _arm(metrics: pd.DataFrame, series: str, method: str) -> pd.DataFrame:
    if "diagnostic" not in metrics:
        return metrics[:0]
    return metrics[(metrics.series == series) & (metrics.diagnostic == method)]


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics, methods = grids.pooled(run), run.info["settings"]["diagnostics"]
    figure = Figure(figsize=(8.4, 3.2))
    figure.suptitle(grids.title(run, "Diagnostics", in_figure=True))
    arms = [
        ("Task → partial products", {"item": "all"}, "subset", published.TASK_TO_PARTIAL),
        (
            "Partial products → task",
            {"series": "partial"},
            "diagnostic",
            published.PARTIAL_TO_TASK,
        ),
        ("Both, over the task alone", {"series": "partial_then_task"}, "diagnostic", {}),
    ]
    panels = figure.subplots(1, 3, sharey=True)
    for axes, (title, conditions, column, theirs) in zip(panels, arms, strict=True):
        axes.axvline(0, color=style.GREY, linewidth=0.8)
        if len(rows := select(metrics, "difference", **conditions)):
            plots.dots(axes, rows[column].map(methods.index), rows, style.BLUE, label="This run")
        for index, name in enumerate(published.HEADER if theirs else ()):
            changes = pd.DataFrame({"value": [theirs[method][index] / 100 for method in methods]})
            places = [place + 0.16 * (index + 1) for place in range(len(methods))]
            plots.dots(axes, places, changes, *style.look(index + 1), label=name)
        style.named_rows(axes, methods)
        axes.set(title=title, xlabel="Change in accuracy (points)")
        axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:z.0f}")
    style.legend_below(figure, 3)
    yield Picture("diagnostics", "Paired changes in accuracy, with 95% intervals.", figure)


REPORT = Report(
    summarise,
    draw,
    grids.scores,
    question="Does learning to multiply teach a model the partial products, or the other way "
    "round?",
)
