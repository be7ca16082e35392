"""The pictures of a model's numbers: their spectrum, circles, helix, digits and use."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from einops import rearrange
from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.heat_map import Scale, heat_map, percent_tick
from arithlens.report.layers import plot_series
from arithlens.report.style import Look
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun

SERIES = {
    "model": Look("Model", style.BLUE, linewidth=1.2, zorder=3),
    "random_weights": Look("Random weights", style.ORANGE, linewidth=1.2),
}
CURVES = {
    "helix": Look("Helix", style.BLUE, "o", linewidth=2.2, zorder=4),
    "other_periods": Look("Other periods", style.GREY, "v"),
    "polynomial": Look("Polynomial", style.GREEN, "^"),
    "random_weights": Look("Helix, random weights", style.ORANGE, "s"),
}
STAND_INS = {
    "helix": CURVES["helix"],
    "pca": Look("Principal components", style.GREEN, "^"),
    "true_vector": Look("True vector", style.BLACK, linestyle=":"),
}
_MARKED_PERIODS = (2, 2.5, 3, 4, 5, 10, 100)
_POWER = Scale("Share of variance", 1e-4, 1, is_percent=True, is_log=True)
_MOST_CIRCLES = 6


def draw(run: StoredRun) -> Iterator[Picture]:
    yield _spectrum(run)
    yield _circles(run)
    yield _helix(run)
    yield _digits(run)
    replacements = select(run.metrics, "replacement_accuracy")
    if len(replacements):
        yield _use(replacements)


def _spectrum(run: StoredRun) -> Picture:
    power = select(run.metrics, "power")
    # The longest first, so that they are spaced by frequency, as the transform gives them.
    periods = np.sort(power.period.unique())[::-1]
    figure = Figure(figsize=(7.2, 7.2))
    top, *panels = figure.subplots(3, sharex=True)
    tables = {}
    for axes, (series, look) in zip(panels, SERIES.items(), strict=True):
        table = power[power.series == series].pivot_table("value", "layer", "period")[periods]
        tables[axes] = table.rename_axis(index="Layer", columns="Period")
        axes.set_title(f"Every layer: {look.label.lower()}")
        # The curve needs no table of its own, since it is the first row of the map.
        top.plot(range(len(periods)), table.iloc[0], **vars(look))
    marks = [period for period in _MARKED_PERIODS if period <= periods[0]]
    heat_map(tables, _POWER, column_marks=marks)

    # The margin keeps a peak at either end clear of the frame.
    top.set_xlim(-1, 1.02 * len(periods) - 0.5)
    top.set(yscale="log", ylim=(_POWER.low, _POWER.high), ylabel=_POWER.label)
    top.yaxis.set_major_formatter(percent_tick)
    top.set_title(f"The spectrum of {style.model_name(run)} at layer 0, the embedding")
    style.legend_below(figure, 2)
    caption = (
        "How much of the activations' variance repeats with each period, at layer 0 and at "
        "every layer. Periods are spaced by their frequency."
    )
    return Picture("spectrum", caption, figure)


def _circles(run: StoredRun) -> Picture:
    periods = run.info["periods"][:_MOST_CIRCLES]
    numbers = run.predictions.number.to_numpy()
    figure = Figure(figsize=(max(4.5, 0.6 + 1.9 * len(periods)), 4.6))
    figure.suptitle(f"The numbers on their circles, at layer {run.info['clearest_layer']}")
    panels = figure.subplots(2, len(periods), squeeze=False)
    for row, (series, look) in zip(panels, SERIES.items(), strict=True):
        stored = np.array(run.predictions[f"{series}_circles"].tolist())
        circles = rearrange(stored, "number (period xy) -> period number xy", xy=2)
        for axes, period, points in zip(row, periods, circles, strict=False):
            plots.circle(axes, points, numbers, period)
            axes.set_title(f"{look.label}: mod {period}", size=8)
    caption = (
        "Each dot is a number, placed by linear probes for its cosine and sine that never saw it. "
        "Its colour is its true remainder, and the grey ring is where a perfect probe would put it."
    )
    return Picture("circles", caption, figure)


def _helix(run: StoredRun) -> Picture:
    rows = select(run.metrics, "variance_explained")
    # Every curve is shown for the model, and only the helix for random weights.
    rows = rows[(rows.series == "model") | (rows.curve == "helix")]
    rows = rows.assign(series=rows.curve.where(rows.series == "model", rows.series))
    figure = Figure(figsize=(7.2, 3.2))
    axes = figure.subplots()
    plot_series(axes, rows, CURVES)
    axes.set_ylabel("Variance explained, held out")
    axes.yaxis.set_major_formatter(style.PERCENT)
    style.legend_beside(axes)
    caption = (
        "How well each curve predicts the activations of numbers that it was not fitted on, with "
        "95% intervals. The helix's two rivals have at least as many terms."
    )
    return Picture("helix", caption, figure)


def _digits(run: StoredRun) -> Picture:
    figure = Figure(figsize=(7.2, 3.2))
    tables = {}
    for axes, (series, look) in zip(figure.subplots(1, 2), SERIES.items(), strict=True):
        rows = select(run.metrics, "number_accuracy", series=series)
        table = rows.pivot_table("value", "layer", "base")
        tables[axes] = table.rename_axis(index="Layer", columns="Base")
        axes.set_title(look.label)
    heat_map(tables, Scale.share("Every digit right"))
    caption = (
        "How often circular probes, one for each digit, read the whole of a held-out number in "
        "each base. One bright column means that the model treats that base as special."
    )
    return Picture("digits", caption, figure)


def _use(replacements: pd.DataFrame) -> Picture:
    figure = Figure(figsize=(7.2, 3.2))
    axes = figure.subplots()
    plot_series(axes, replacements, STAND_INS)
    style.share_axis(axes, "Answers that follow")
    style.legend_beside(axes)
    caption = (
        "The test of use. At one layer, the first operand's last token is given another "
        "number's vector, or a stand-in for it. The curves show how often the model then gives "
        "that number's answer, with 95% intervals."
    )
    return Picture("use", caption, figure)
