"""The pictures of a model's numbers: their spectrum, circles, helix, digits and use."""

from collections.abc import Iterator

import numpy as np
from einops import rearrange
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from arithlens.report import plots, style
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
_TICKS = (2, 2.5, 3, 4, 5, 10, 100)
_FAINTEST, _MOST_CIRCLES = 1e-4, 6


def draw(run: StoredRun) -> Iterator[Picture]:
    yield from (_spectrum(run), _circles(run), _helix(run), _digits(run))
    if len(rows := select(run.metrics, "replacement_accuracy")):
        figure = Figure(figsize=(7.2, 3.2))
        plot_series(axes := figure.subplots(), rows, STAND_INS)
        style.share_axis(axes, "Answers that follow")
        style.legend_beside(axes)
        caption = (
            "The test of use. At one layer, the first operand's last token is given another "
            "number's vector, or a stand-in for it. The curves show how often the model then gives "
            "that number's answer, with 95% intervals."
        )
        yield Picture("use", caption, figure)


def _spectrum(run: StoredRun) -> Picture:
    figure, power = Figure(figsize=(7.2, 7.2)), select(run.metrics, "power")
    line, *maps = figure.subplots(3, sharex=True)
    periods = np.sort(power.period.unique())[::-1]
    # Spaced by frequency, as the transform gives them.
    cycles, scale = np.arange(1, len(periods) + 1), LogNorm(_FAINTEST, 1, clip=True)
    for axes, (series, look) in zip(maps, SERIES.items(), strict=True):
        grid = power[power.series == series].pivot_table("value", "layer", "period")[periods]
        # Its values are the first row of the map.
        line.plot(cycles, grid.iloc[0], **vars(look))
        extent = 0.5, len(periods) + 0.5, -0.5, len(grid) - 0.5
        image = plots.heatmap(axes, grid, _FAINTEST, 1, origin="lower", extent=extent)
        image.set(norm=scale, interpolation="nearest")
        axes.set_title(f"Every layer: {look.label.lower()}")
        style.count_axis(axes, "Layer", "y")
    shown = [period for period in _TICKS if period <= periods[0]]
    maps[-1].set_xticks(periods[0] / np.array(shown), [f"{period:g}" for period in shown])
    maps[-1].set(xlabel="Period", xlim=(0, 1.02 * len(periods)))
    line.set(yscale="log", ylim=(_FAINTEST, 1), ylabel="Share of variance")
    line.set_title(f"The spectrum of {style.model_name(run)} at layer 0, the embedding")
    figure.colorbar(image, ax=maps, label="Share of variance")
    for axis in (line.yaxis, figure.axes[-1].yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    style.legend_below(figure, 2)
    caption = (
        "How much of the activations' variance repeats with each period, at layer 0 and at "
        "every layer. Periods are spaced by their frequency."
    )
    return Picture("spectrum", caption, figure)


def _circles(run: StoredRun) -> Picture:
    periods, layer = run.info["periods"][:_MOST_CIRCLES], run.info["clearest_layer"]
    figure = Figure(figsize=(max(4.5, 0.6 + 1.9 * len(periods)), 4.6))
    figure.suptitle(f"The numbers on their circles, at layer {layer}")
    panels = figure.subplots(2, len(periods), squeeze=False)
    for row, (series, look) in zip(panels, SERIES.items(), strict=True):
        stored = np.array(run.predictions[f"{series}_circles"].tolist())
        points = rearrange(stored, "number (period xy) -> period number xy", xy=2)
        for axes, period, own in zip(row, periods, points, strict=False):
            plots.circle(axes, own, run.predictions.number.to_numpy(), period)
            axes.set_title(f"{look.label}: mod {period}", size=8)
    caption = (
        "Each dot is a number, placed by linear probes for its cosine and sine that never saw it. "
        "Its colour is its true remainder, and the grey ring is where a perfect probe would put it."
    )
    return Picture("circles", caption, figure)


def _helix(run: StoredRun) -> Picture:
    figure, rows = Figure(figsize=(7.2, 3.2)), select(run.metrics, "variance_explained")
    rows = rows[(rows.series == "model") | (rows.curve == "helix")]
    named = rows.assign(series=rows.curve.where(rows.series == "model", rows.series))
    plot_series(axes := figure.subplots(), named, CURVES)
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
    for axes, (series, look) in zip(figure.subplots(1, 2), SERIES.items(), strict=True):
        rows = select(run.metrics, "number_accuracy", series=series)
        grid = rows.pivot_table("value", "layer", "base")
        extent = grid.columns[0] - 0.5, grid.columns[-1] + 0.5, -0.5, len(grid) - 0.5
        image = plots.heatmap(axes, grid, 0, 1, origin="lower", extent=extent)
        axes.set(title=look.label, xlabel="Base", xticks=grid.columns[::2])
        style.count_axis(axes, "Layer", "y")
    figure.colorbar(image, ax=figure.axes, label="Every digit right", format=style.PERCENT)
    caption = (
        "How often circular probes, one for each digit, read the whole of a held-out number in "
        "each base. One bright column means that the model treats that base as special."
    )
    return Picture("digits", caption, figure)
