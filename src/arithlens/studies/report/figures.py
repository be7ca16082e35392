"""The figures of a comparison."""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.summary import Picture, one, select
from arithlens.report.wording import capitalised
from arithlens.runs.stored import StoredRun
from arithlens.studies.report.lookup import curves_of, shares_of

_COLUMNS = 3


def draw(run: StoredRun) -> Iterator[Picture]:
    labels = {}
    for number, pool in enumerate(run.info["pools"], start=1):
        seeds = f" ({pool['seeds']} seeds)" if pool["seeds"] > 1 else ""
        labels[pool["name"]] = f"{number}. {style.shorten(pool['name'], 36)}{seeds}"
    if len(curves := curves_of(run)):
        yield _depth_picture(curves, labels)
    if len(by_epoch := select(run.metrics, "by_epoch")):
        yield _learning_picture(by_epoch, labels)
    if len(scores := shares_of(run)):
        yield _scores_picture(scores, labels)


def _depth_picture(curves: pd.DataFrame, labels: dict[str, str]) -> Picture:
    """A panel for each measure. `labels` has each run's label in the legend, by its name."""
    measures = list(curves.measure.unique())
    columns = min(_COLUMNS, len(measures))
    lines = math.ceil(len(measures) / columns)
    figure = Figure(figsize=(8.4, 0.5 + 2.4 * lines + 0.1 * len(labels)))
    for place, measure in enumerate(measures, start=1):
        axes = figure.add_subplot(lines, columns, place)
        _curve_for_each_run(axes, curves[curves.measure == measure], "depth", labels)
        _label_panel(axes, measure)
    style.legend_below(figure, 2)
    return Picture(
        "depth",
        "Depth 0 is the input to the first block and 1 the output of the last, so that models "
        "of different sizes line up. Bands are 95% intervals.",
        figure,
    )


def _curve_for_each_run(axes: Axes, curves: pd.DataFrame, x: str, labels: dict[str, str]) -> None:
    for name, rows in curves.groupby("run", sort=False):
        colour, marker = style.look(list(labels).index(name))
        line = {"marker": marker, "markersize": 2.5, "label": labels[name]}
        plots.band(axes, rows[x], rows, colour, len(labels), **line)


def _learning_picture(curves: pd.DataFrame, labels: dict[str, str]) -> Picture:
    measures = list(curves.measure.unique())
    figure = Figure(figsize=(7.2, 3 + 0.1 * len(labels)))
    panels = style.add_panels(figure, len(measures), len(measures))
    for axes, measure in zip(panels, measures, strict=True):
        rows = curves[curves.measure == measure]
        _curve_for_each_run(axes, rows, "epoch", labels)
        style.count_axis(axes, "Epoch")
        if measure.endswith("accuracy"):
            style.share_axis(axes, measure)
        else:
            axes.set(ylabel=measure, ylim=(0, 1.1 * rows.value.max()))
    style.legend_below(figure, 2)
    caption = "Learning curves, with 95% intervals. A curve of several seeds is their mean."
    return Picture("learning", caption, figure)


def _label_panel(axes: Axes, measure: str) -> None:
    title, _, unit = measure.rpartition(": ")
    lines_of_title = "\n".join(style.shorten(part, 30) for part in title.split(" = ", 1))
    axes.set(title=lines_of_title, xlabel="Relative depth", xlim=(-0.02, 1.02))
    axes.set_ylabel(capitalised(unit))
    if unit == "accuracy":
        style.share_axis(axes, "Accuracy")
    elif unit == "AUROC":
        axes.set_ylim(-0.02, 1.02)


def _scores_picture(scores: pd.DataFrame, labels: dict[str, str]) -> Picture:
    measures = list(scores.measure.unique())
    series = {}
    for name, label in labels.items():
        series[label] = [one(scores, "share", run=name, measure=measure) for measure in measures]
    figure = Figure(figsize=(7.2, 1.2 + min(30, 0.16 * len(measures) * (1 + len(labels)))))
    categories = [style.shorten(measure, 44) for measure in measures]
    plots.bars(figure.subplots(), categories, series, "Share of prompts")
    style.legend_below(figure, 2)
    return Picture("scores", "Each run's main scores, with 95% intervals.", figure)
