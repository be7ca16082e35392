"""The addition study's figures."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from arithlens.datasets.styles import FAILURES
from arithlens.files import Record
from arithlens.report import plots, style
from arithlens.report.heat_map import Scale, heat_map
from arithlens.report.style import Look
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.addition.lookup import STYLE_NAMES, SUBSET_NAMES, figures_of, styles_of

# Hollow and of different sizes, since curves often coincide at 0 or 100%.
_LOOKS = {
    "direct": Look("", style.ORANGE, "s", markersize=9, fillstyle="none"),
    "cot": Look("", style.GREEN, "D", markersize=5.5, fillstyle="none"),
    "tool": Look("", style.BLUE, "o"),
}
_FEWEST_SUMS = 10


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics = figures_of(run)
    styles = styles_of(run)
    yield _lengths(run, metrics, styles)
    yield _failures(metrics, styles)
    yield _repeats(metrics, styles)


def _lengths(run: StoredRun, metrics: pd.DataFrame, styles: list[str]) -> Picture:
    cells = select(metrics, "cell_accuracy")
    figure = Figure(figsize=(max(5.2, 1 + 3.1 * len(styles)), 4.3 if len(styles) == 1 else 3.4))
    figure.suptitle(f"Accuracy by operand length in {style.model_name(run)}")
    tables = {}
    for axes, name in zip(style.add_panels(figure, len(styles), len(styles)), styles, strict=True):
        rows = select(cells, "cell_accuracy", style=name)
        lengths = sorted({*rows.a_digits, *rows.b_digits})
        table = rows.pivot_table("value", "a_digits", "b_digits").reindex(lengths, columns=lengths)
        tables[axes] = table.rename_axis(index="Digits in a", columns="Digits in b")
        _frame_training_range(axes, lengths, run.info["arms"][name])
        axes.set_title(STYLE_NAMES[name])
    heat_map(tables, Scale.share("Final answer right"), values_as="{:.0f}", square=True)

    fewest = cells.n.min()
    most = cells.n.max()
    sizes = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    caption = (
        "Accuracy (%) by the two operands' lengths. The frame marks the training range. "
        f"Cells hold {sizes} sums."
    )
    return Picture("lengths", caption, figure)


def _frame_training_range(axes: Axes, lengths: list[int], arm: Record) -> None:
    shortest, longest = arm["train_digits"]
    trained = [cell for cell, length in enumerate(lengths) if shortest <= length <= longest]
    edge = trained[0] - 0.5
    frame = Rectangle((edge, edge), len(trained), len(trained))
    frame.set(fill=False, color=style.RED, linewidth=2.5, clip_on=False, zorder=5)
    axes.add_patch(frame)


def _failures(metrics: pd.DataFrame, styles: list[str]) -> Picture:
    tested = set(select(metrics, "accuracy").subset)
    subsets = [subset for subset in SUBSET_NAMES if subset in tested]
    figure = Figure(figsize=(7.2, 0.4 + len(styles) * (0.9 + 0.24 * len(subsets))))
    for axes, name in zip(style.add_panels(figure, len(styles), 1), styles, strict=True):
        rows = select(metrics, "outcome_share", style=name)
        table = rows.pivot_table("value", "subset", "outcome").reindex(columns=FAILURES[name])
        table = table.loc[[subset for subset in subsets if subset in table.index]]
        table.insert(0, "correct", 1 - table.sum(axis=1))
        plots.stacked(axes, table.rename(index=SUBSET_NAMES), "Share of sums")
        axes.set_title(STYLE_NAMES[name])
        style.legend_beside(axes, labelspacing=0.3)
    caption = "Outcomes on each test set. A trace is classed by its first faulty step."
    return Picture("failures", caption, figure)


def _repeats(metrics: pd.DataFrame, styles: list[str]) -> Picture:
    figure = Figure(figsize=(7.2, 3.2))
    caption = (
        "Error rate by the run of one digit that ends an operand, where n is at least "
        f"{_FEWEST_SUMS}. Beyond the training range, operands were made to have each run."
    )
    if "cot" in styles:
        left, right = figure.subplots(1, 2)
        _plot_columns(right, metrics)
        caption += " Right: how often each column of a trace is the true one."
    else:
        left = figure.subplots()
    _plot_error_rates(left, metrics, styles)
    style.legend_below(figure, 3)
    return Picture("repeats", caption, figure)


def _plot_error_rates(axes: Axes, metrics: pd.DataFrame, styles: list[str]) -> None:
    for name in styles:
        for subset, where, dashes in (("in_range", "in range", ":"), ("repeats", "beyond", "-")):
            rows = select(metrics, "error_rate", style=name, subset=subset)
            rows = rows[rows.n >= _FEWEST_SUMS].sort_values("trailing_run")
            if len(rows):
                label = f"{STYLE_NAMES[name]}, {where}"
                look = replace(_LOOKS[name], label=label, linestyle=dashes)
                plots.band(axes, rows.trailing_run, rows, **vars(look))
    style.count_axis(axes, "Repeats of an operand's last digit")
    style.share_axis(axes, "Error rate")


def _plot_columns(axes: Axes, metrics: pd.DataFrame) -> None:
    for subset, dashes in (("in_range", ":"), ("beyond", "-")):
        rows = select(metrics, "column_accuracy", subset=subset)
        look = replace(_LOOKS["cot"], linestyle=dashes)
        plots.band(axes, rows.column, rows, **vars(look))
    style.count_axis(axes, "Column of the trace, from the units")
    style.share_axis(axes, "Column right")
