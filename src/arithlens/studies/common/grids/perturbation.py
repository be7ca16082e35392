"""What the reports of rule and format perturbation share."""

import pandas as pd
from matplotlib.axes import Axes

from arithlens.report import plots, style
from arithlens.report.summary import Summary, Table, extremes, select, share
from arithlens.report.wording import capitalised
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.grids import report as grids


def perturbation_summary(
    run: StoredRun, study: str, tables: list[Table], names: list[str], reference: str
) -> Summary:
    """`names` are the columns that tell cells apart. `reference` is what each is set beside."""
    metrics = grids.pooled(run)
    changes = select(metrics, "difference")
    above = changes[changes.low > 0]
    below = changes[changes.high < 0]
    # One seed cannot tell a difference between the cells from one between two trainings.
    is_one_seed = len(run.info["seeds"]) == 1
    surely = "" if is_one_seed else "clearly "
    once = ", in one training of each" if is_one_seed else ""

    headline = f"{_range_of_accuracy(grids.final(metrics), names)}{grids.doubts(run)}. "
    if changes.empty:
        headline += f"There is no finished comparison with {reference}."
    else:
        headline += (
            f"Against {reference}, {len(above)} of {len(changes)} {surely}did better and "
            f"{len(below)} {surely}worse{once}."
        )
    findings = [headline]
    for way, rows in (("above", above), ("below", below)):
        if len(rows):
            cells = ", ".join(_cell_name(row, names) for _, row in rows.iterrows())
            findings.append(capitalised(f"{surely}{way} {reference}{once}: {cells}."))
    caveats = grids.unlearnt(run) + grids.caveats(run)
    return Summary(grids.title(run, study), findings, tables, caveats)


def _cell_name(row: pd.Series, names: list[str]) -> str:
    return " ".join(row[names])


def _range_of_accuracy(scores: pd.DataFrame, names: list[str]) -> str:
    ends = [f"{share(row.value)} ({_cell_name(row, names)})" for row in extremes(scores)]
    if scores.value.nunique() > 1:
        return f"Test accuracy runs from {ends[0]} to {ends[1]}"
    if len(scores) > 1:
        return f"Test accuracy is {share(scores.value.max())} throughout"
    return f"Test accuracy is {ends[0]}"


def plot_learning(axes: Axes, metrics: pd.DataFrame, by: str) -> None:
    curves = select(metrics, "accuracy", subset="validation").groupby(by, sort=False)
    for index, (name, rows) in enumerate(curves):
        colour, marker = style.look(index)
        label = style.shorten(name, 24)
        plots.line(axes, rows.epoch, rows, color=colour, marker=marker, label=label)
    style.share_axis(axes, "Validation accuracy")
    style.count_axis(axes, "Epoch")
    style.legend_beside(axes)
