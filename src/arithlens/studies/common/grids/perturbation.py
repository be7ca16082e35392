"""What the reports of rule and format perturbation share."""

import pandas as pd
from matplotlib.axes import Axes

from arithlens.report import plots, style
from arithlens.report.summary import Summary, Table, extremes, select, share
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.grids import report as grids


def perturbation_summary(
    run: StoredRun, study: str, tables: list[Table], names: list[str], reference: str
) -> Summary:
    """`names` are the columns that tell the grid's cells apart."""

    def named(row: pd.Series) -> str:
        return " ".join(row[names])

    metrics = grids.pooled(run)
    scores = grids.final(metrics)
    span = " to ".join(f"{share(row.value)} ({named(row)})" for row in extremes(scores))
    if scores.value.nunique() > 1:
        headline = f"Test accuracy runs from {span}"
    elif len(scores) > 1:
        headline = f"Test accuracy is {share(scores.value.max())} throughout"
    else:
        headline = f"Test accuracy is {span}"
    headline += f"{grids.doubts(run)}. "
    changes = select(metrics, "difference")
    clear = {"above": changes[changes.low > 0], "below": changes[changes.high < 0]}
    # One seed cannot tell a difference between the cells from one between two trainings.
    is_one_seed = len(run.info["seeds"]) == 1
    surely = "" if is_one_seed else "clearly "
    once = ", in one training of each" if is_one_seed else ""
    headline += (
        f"Against {reference}, {len(clear['above'])} of {len(changes)} {surely}did better "
        f"and {len(clear['below'])} {surely}worse{once}."
        if len(changes)
        else f"There is no finished comparison with {reference}."
    )
    findings = [
        f"{(surely + way).capitalize()} {reference}{once}: {', '.join(rows.apply(named, axis=1))}."
        for way, rows in clear.items()
        if len(rows)
    ]
    caveats = grids.unlearnt(run) + grids.caveats(run)
    return Summary(grids.title(run, study), [headline, *findings], tables, caveats)


def plot_learning(axes: Axes, metrics: pd.DataFrame, by: str) -> None:
    curves = select(metrics, "accuracy", subset="validation").groupby(by, sort=False)
    for index, (name, rows) in enumerate(curves):
        (colour, marker), label = style.look(index), style.shorten(name, 24)
        plots.line(axes, rows.epoch, rows, color=colour, marker=marker, label=label)
    style.share_axis(axes, "Validation accuracy")
    style.count_axis(axes, "Epoch")
    style.legend_beside(axes)
