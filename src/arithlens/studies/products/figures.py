"""The product study's figures."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithlens.report import plots, style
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
_CONTINUED = "The same, for further targets."


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics, name = with_formulas(run), style.model_name(run)
    by_target = dict(list(metrics.groupby("target", sort=False)))
    for suffix, targets in _pages(targets_of(metrics, identifiable=True)):
        chosen = {target: by_target[target] for target in targets}
        yield _curves(chosen, name, suffix)
        yield _maps(chosen, run.info["sites"], name, suffix)
    digits = select(metrics, "best_digit_accuracy", series="probe")
    for suffix, rows in _pages(list(digits.itertuples())):
        yield _digits(by_target, rows, name, suffix)
    written = select(metrics, "emitted_accuracy")
    if with_errors := list(written[written.value < 1].position):
        yield _output(metrics, with_errors, name)
    if len(select(metrics, "position_accuracy")):
        yield _training(metrics, name)


def _pages(items: list) -> Iterator[tuple[str, list]]:
    for page, start in enumerate(range(0, len(items), _PANELS_PER_FIGURE), start=1):
        yield f"-{page}" * (page > 1), items[start : start + _PANELS_PER_FIGURE]


def _panels(count: int, title: str, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(max(6, 2.6 * columns), 1.1 + 2 * rows))
    figure.suptitle(title)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _titled(target: str, room: int, more: str = "") -> str:
    """A named target's formula goes below its name. A long one is whole only in the tables."""
    name, _, formula = target.partition(" = ")
    lines = textwrap.wrap(formula.replace("+", " + "), 24, max_lines=2, placeholder=" …")
    return "\n".join([f"{style.shorten(name, room)}{more}", *lines])


def _with_baselines(rows: pd.DataFrame, metric: str, site: str, **where: str) -> pd.DataFrame:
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
            label = f"{_SERIES[series].label}, held-out facts"
            plots.line(axes, curve.layer, curve, color=_SERIES[series].color, ls=":", label=label)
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
    for axes, (target, rows) in zip(panels, by_target.items(), strict=True):
        leads = select(rows, "gain_over_random", series="probe", split="pair")
        grid = leads.pivot_table("value", "site", "layer").loc[sites]
        image = plots.heatmap(axes, grid, -1, 1, "RdBu")
        axes.set_yticks(range(len(sites)), sites, size=7 if len(sites) > 8 else 9)
        axes.set(title=_titled(target, 24), ylabel="Site")
        style.count_axis(axes, "Layer")
    figure.colorbar(image, ax=panels, label="Gain, less that of random weights", shrink=0.8)
    return Picture(f"maps{suffix}", "Where each target is held, on held-out pairs.", figure)


def _digits(by_target: dict[str, pd.DataFrame], chosen: list, name: str, suffix: str) -> Picture:
    figure, panels = _panels(len(chosen), f"Digit probes in {name}")
    for axes, own in zip(panels, chosen, strict=True):
        rows = by_target[own.target]
        _by_layer(axes, _with_baselines(rows, "digit_accuracy", own.site, position=own.position))
        style.share_axis(axes, "Accuracy")
        digit = digit_name(own.position)
        axes.set_title(_titled(own.target, 12, f", {digit}, at {own.site}"), size=9)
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
    panels = [
        ("Gain\nover random weights", select(epochs, "best_gain_over_random"), "target"),
        (
            "Digit accuracy\nover random weights",
            digits.assign(digit=digits.position.map(digit_name) + " of " + digits.target),
            "digit",
        ),
        ("Validation accuracy", select(metrics, "position_accuracy"), "position"),
    ]
    panels = [panel for panel in panels if len(panel[1])]
    figure = Figure(figsize=(7.2, 0.6 + 2.6 * len(panels)))
    figure.suptitle(f"Through the training of {name}")
    for axes, (title, rows, by) in zip(
        figure.subplots(len(panels), sharex=True), panels, strict=True
    ):
        curves = rows.groupby(by, sort=False)
        for index, (label, curve) in enumerate(curves):
            colour, marker = style.look(index)
            # Positions are scored at every epoch, which is too often for markers.
            marker = "" if by == "position" else marker
            plots.band(axes, curve.epoch, curve, colour, marker=marker, label=_titled(label, 18))
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set_ylabel(title)
        style.legend_beside(axes, ncols=-(-len(curves) // 10))
    style.share_axis(axes, title)
    axes.set(xlabel="Epoch", xscale="log")
    ticks = np.unique(np.geomspace(1, rows.epoch.max(), 7).round().astype(int))
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_xticks([], minor=True)
    caption = (
        "Probes at each epoch's best place, above accuracy at each answer digit. Targets whose "
        "value is not identifiable are followed by their digits."
    )
    return Picture("training", caption, figure)
