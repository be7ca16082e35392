"""The product study's figures."""

import math
import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.heat_map import Scale, heat_map
from arithlens.report.style import Look
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.products.lookup import best, digit_name, targets_of, with_formulas

_SERIES = {
    "probe": Look("Model", style.BLUE),
    "before": Look("Before training", style.PURPLE),
    "random_weights": Look("Random weights", style.ORANGE),
}
_BASELINES = {
    "digit_sizes": Look("Digit sizes only", style.RED),
    "operands": Look("Operands only", style.GREEN),
    "majority": Look("Majority", style.GREY),
}
_PANELS_PER_FIGURE = 12
_PANELS_ACROSS = 3
_CONTINUED = "The same, for further targets."


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics = with_formulas(run)
    name = style.model_name(run)
    by_target = dict(list(metrics.groupby("target", sort=False)))
    for suffix, targets in _pages(targets_of(metrics, identifiable=True)):
        chosen = {target: by_target[target] for target in targets}
        yield _curves(chosen, name, suffix)
        yield _maps(chosen, run.info["sites"], name, suffix)
    digits = select(metrics, "best_digit_accuracy", series="probe")
    for suffix, rows in _pages(list(digits.itertuples())):
        yield _digits(by_target, rows, name, suffix)
    written = select(metrics, "emitted_accuracy")
    with_errors = list(written[written.value < 1].position)
    if with_errors:
        yield _output(metrics, with_errors, name)
    if len(select(metrics, "position_accuracy")):
        yield _training(metrics, name)


def _pages(items: list) -> Iterator[tuple[str, list]]:
    """Yield the items of each figure, after the suffix of its name: none, "-2", "-3" and so on."""
    for page, start in enumerate(range(0, len(items), _PANELS_PER_FIGURE), start=1):
        suffix = f"-{page}" if page > 1 else ""
        yield suffix, items[start : start + _PANELS_PER_FIGURE]


def _panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    columns = min(_PANELS_ACROSS, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(6, 2.6 * columns), 1.1 + 2 * rows))
    figure.suptitle(title)
    return figure, style.add_panels(figure, count, columns)


def _titled(target: str, room: int, more: str = "") -> str:
    """Return a target's name in `room` characters, then `more`, above two lines of its formula."""
    name, _, formula = target.partition(" = ")
    lines = textwrap.wrap(formula.replace("+", " + "), 24, max_lines=2, placeholder=" …")
    return "\n".join([f"{style.shorten(name, room)}{more}", *lines])


def _with_baselines(rows: pd.DataFrame, metric: str, site: str, **where: str) -> pd.DataFrame:
    """Return the rows of `metric` at `site`, and those of its baselines, which have no site."""
    rows = pd.concat([select(rows, name, **where) for name in (metric, f"sizes_{metric}")])
    return rows[rows.site.fillna(site) == site]


def _by_layer(axes: Axes, rows: pd.DataFrame) -> None:
    plots.curves(axes, rows[rows.series.isin(_SERIES)], "layer", _SERIES)
    for series, look in _BASELINES.items():
        for _, row in rows[rows.series == series].iterrows():
            plots.level(axes, row, look.label, color=look.color, linestyle="--", linewidth=1)
    style.count_axis(axes, "Layer")


def _curves(by_target: dict[str, pd.DataFrame], name: str, suffix: str) -> Picture:
    figure, panels = _panels(len(by_target), f"Gain over operand and answer digits in {name}")
    for axes, (target, rows) in zip(panels, by_target.items(), strict=True):
        site = best(rows, "gain", split="pair").site
        _by_layer(axes, _with_baselines(rows, "gain", site, split="pair"))
        for series, curve in select(rows, "gain", site=site, split="fact").groupby("series"):
            look = _SERIES[series]
            label = f"{look.label}, held-out facts"
            plots.line(axes, curve.layer, curve, color=look.color, linestyle=":", label=label)
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set(title=_titled(target, 18, f" at {site}"), ylabel="Gain", ylim=(-0.6, 1.03))
    style.legend_below(figure, 5)
    caption = (
        "Gain by layer, at each target's best site on training pairs. Solid lines are for held-out "
        "pairs. Bands are 95% intervals, and gains below -0.6 lie outside the plot."
    )
    return Picture(f"gain{suffix}", _CONTINUED if suffix else caption, figure)


def _maps(by_target: dict[str, pd.DataFrame], sites: list[str], name: str, suffix: str) -> Picture:
    figure, panels = _panels(len(by_target), f"Gain over random weights in {name}")
    tables = {}
    for axes, (target, rows) in zip(panels, by_target.items(), strict=True):
        leads = select(rows, "gain_over_random", series="probe", split="pair")
        table = leads.pivot_table("value", "site", "layer").loc[sites]
        tables[axes] = table.rename_axis(index="Site", columns="Layer")
        axes.set_title(_titled(target, 24))
    heat_map(tables, Scale("Gain, less that of random weights", -1, 1, "RdBu"))
    return Picture(f"maps{suffix}", "Where each target is held, on held-out pairs.", figure)


def _digits(by_target: dict[str, pd.DataFrame], digits: list, name: str, suffix: str) -> Picture:
    """Draw a panel for each of `digits`: a row of metrics with a target, a position and a site."""
    figure, panels = _panels(len(digits), f"Digit probes in {name}")
    for axes, digit in zip(panels, digits, strict=True):
        rows = by_target[digit.target]
        rows = _with_baselines(rows, "digit_accuracy", digit.site, position=digit.position)
        _by_layer(axes, rows)
        style.share_axis(axes, "Accuracy")
        where = f", {digit_name(digit.position)}, at {digit.site}"
        axes.set_title(_titled(digit.target, 12, where), size=9)
    style.legend_below(figure, 6)
    caption = "Ten-way probes for each digit of a target, at its best site on training pairs."
    return Picture(f"digits{suffix}", _CONTINUED if suffix else caption, figure)


def _output(metrics: pd.DataFrame, positions: list[str], name: str) -> Picture:
    figure = Figure(figsize=(max(6, 2.1 * len(positions)), 4.6))
    figure.suptitle(f"The true digit, as {name} answers")
    grid = figure.subplots(2, len(positions), sharey="row", squeeze=False)
    for (top, bottom), position in zip(grid.T, positions, strict=True):
        wrong = select(metrics, "decodable_when_wrong", position=position)
        _by_layer(top, wrong.dropna(subset="value"))
        top.set(title=f"{position} ({wrong.n.max():,} errors)")
        alarms = select(metrics, "error_auroc", position=position)
        _by_layer(bottom, alarms)
        for _, row in alarms[alarms.series == "model"].iterrows():
            plots.level(bottom, row, "Model's confidence", color="black", linewidth=1.2)
    style.share_axis(grid[0, 0], "Decodable when wrong")
    grid[1, 0].set(ylabel="AUROC for an error", ylim=(-0.02, 1.02))
    style.legend_below(figure, 4)
    caption = (
        "Above: of the digits written wrong, how many a probe gets right. Below: how well a "
        "probe's disagreement with the written digit predicts an error."
    )
    return Picture("output", caption, figure)


def _training(metrics: pd.DataFrame, name: str) -> Picture:
    epochs = metrics[(metrics.series == "checkpoint") & (metrics.split == "pair")]
    digits = select(epochs, "best_digit_accuracy_over_random")
    digits = digits[digits.target.isin(targets_of(metrics, identifiable=False))]
    digits = digits.assign(digit=digits.position.map(digit_name) + " of " + digits.target)
    gains = select(epochs, "best_gain_over_random")
    accuracies = select(metrics, "position_accuracy")
    measures = [
        ("Gain\nover random weights", gains, "target"),
        ("Digit accuracy\nover random weights", digits, "digit"),
        ("Validation accuracy", accuracies, "position"),
    ]
    measures = [(label, rows, by) for label, rows, by in measures if len(rows)]

    figure = Figure(figsize=(7.2, 0.6 + 2.6 * len(measures)))
    figure.suptitle(f"Through the training of {name}")
    panels = figure.subplots(len(measures), sharex=True, squeeze=False)[:, 0]
    for axes, (label, rows, by) in zip(panels, measures, strict=True):
        _by_epoch(axes, rows, by)
        axes.set_ylabel(label)
    style.share_axis(panels[-1], "Validation accuracy")
    _epoch_axis(panels[-1], metrics.epoch.min(), metrics.epoch.max())
    caption = (
        "Probes at each epoch's best place, above accuracy at each answer digit. Targets whose "
        "value is not identifiable are followed by their digits."
    )
    return Picture("training", caption, figure)


def _by_epoch(axes: Axes, rows: pd.DataFrame, by: str) -> None:
    """Draw a curve through the epochs for each value of the column `by`."""
    curves = rows.groupby(by, sort=False)
    for index, (label, curve) in enumerate(curves):
        colour, marker = style.look(index)
        if by == "position":
            # Positions are scored at every epoch, which is too often for markers.
            marker = ""
        plots.band(axes, curve.epoch, curve, colour, marker=marker, label=_titled(label, 18))
    axes.axhline(0, color="black", linewidth=0.6)
    style.legend_beside(axes, ncols=math.ceil(len(curves) / 10))


def _epoch_axis(axes: Axes, first_epoch: int, last_epoch: int) -> None:
    """Make the axis logarithmic from epoch 1. Epoch 0 is about as far from 1 as 2 is."""
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set_xlabel("Epoch")
    ticks = np.unique([first_epoch, *np.geomspace(1, last_epoch, 7).round().astype(int)])
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_xticks([], minor=True)
