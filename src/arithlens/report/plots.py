"""The kinds of plot: curves, dots and bars. Each draws rows of metrics on given axes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from numpy.typing import NDArray

from arithlens.report.heat_map import Scale, heat_map
from arithlens.report.plotted import note_series, note_table
from arithlens.report.style import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    POSITION_AXIS,
    PURPLE,
    RED,
    YELLOW,
    Look,
    category_axes,
    look,
)


def band(axes: Axes, x: Any, rows: pd.DataFrame, color: str, among: int = 1, **look: Any) -> None:
    """Draw a line of `rows.value` with its interval shaded, more faintly `among` many lines."""
    x = pd.Series(x).to_numpy(float)
    alpha = min(0.13, 0.5 / among)
    axes.fill_between(x, rows.low, rows.high, color=color, alpha=alpha, linewidth=0)
    line(axes, x, rows, color=color, **look)


def line(axes: Axes, x: Any, rows: pd.DataFrame, **look: Any) -> None:
    """Draw `rows.value` with no band, where one would clutter. The page gives its interval."""
    x = pd.Series(x).to_numpy(float)
    axes.plot(x, rows.value, **look)
    note_series(axes, look.get("label", ""), x, rows)


def level(axes: Axes, row: Any, label: str, shaded: bool = False, **look: Any) -> None:
    """Draw a line across the plot, at one row's value."""
    if shaded:
        axes.axhspan(row.low, row.high, color=BLACK, alpha=0.06, linewidth=0)
    axes.axhline(row.value, label=label, **look)
    note_series(axes, label, [None], pd.DataFrame([row]))


def curves(
    axes: Axes, rows: pd.DataFrame, x: str, looks: Mapping[str, Look], by: str = "series"
) -> None:
    """Draw a `band` along the column `x` for each value of the column `by`."""
    for name, series_look in looks_for(rows.get(by, ()), looks).items():
        curve = rows[rows[by] == name].sort_values(x, kind="stable")
        band(axes, curve[x], curve, **vars(series_look))


def looks_for(names: Iterable[str], known: Mapping[str, Look]) -> dict[str, Look]:
    """Return a look for each name: first those that are `known`, in order, and then new ones."""
    present = list(dict.fromkeys(names))
    looks = {name: known[name] for name in known if name in present}
    unknown = [name for name in present if name not in known]
    for index, name in enumerate(unknown, start=len(known)):
        looks[name] = Look(name.replace("_", " ").capitalize(), *look(index))
    return looks


def dots(
    axes: Axes, places: Any, rows: pd.DataFrame, color: str, marker: str = "o", **dot: Any
) -> None:
    """Draw each of `rows` as a dot with its interval: its value along x, and its place on y."""
    if "low" in rows:
        axes.hlines(places, rows.low, rows.high, color=color, linewidth=1.2)
    axes.plot(rows.value, places, color=color, marker=marker, linestyle="", **{"ms": 4.5, **dot})
    note_series(axes, dot.get("label", ""), places, rows, sideways=True)


def bars(axes: Axes, names: list[str], series: Mapping[str, Sequence[Any]], label: str) -> None:
    """Draw a group of bars for each name, from the top. A series has a row, or None, for each."""
    height = 0.8 / len(series)
    for index, (title, rows) in enumerate(series.items()):
        measured = {group: row for group, row in enumerate(rows) if row is not None}
        if measured:
            places = [group - 0.4 + height * (index + 0.5) for group in measured]
            _bar_series(axes, title, index, places, pd.DataFrame(list(measured.values())), height)
    category_axes(axes, names, label)
    axes.set_xlim(0, 1.02)
    axes.grid(False, axis="y")
    axes.grid(True, axis="x")


def _bar_series(
    axes: Axes, title: str, index: int, places: list[float], rows: pd.DataFrame, height: float
) -> None:
    colour, _ = look(index)
    # Hatching tells series apart once the colours come round again.
    hatch = "///" if index >= len(COLOURS) else ""
    values = rows.value.to_numpy(float)
    axes.barh(places, values, height, color=colour, label=title, hatch=hatch, ec="white", lw=0)
    axes.hlines(places, rows.low, rows.high, BLACK, lw=0.8)
    # A score of zero has no bar to show its colour.
    axes.plot(values, places, "o", c=colour, ms=5, mec="white", mew=0.5, clip_on=False, zorder=3)
    note_series(axes, title, places, rows, sideways=True)


def stacked(axes: Axes, shares: pd.DataFrame, label: str) -> None:
    """Draw a bar for each row, cut into its columns. The first column is the good outcome."""
    left = pd.Series(0.0, shares.index)
    # No green, which would pass for success.
    for name, colour in zip(shares, (BLUE, GREY, ORANGE, RED, PURPLE, YELLOW, BLACK), strict=False):
        words = name.replace("_", " ").capitalize()
        axes.barh(range(len(shares)), shares[name], 0.75, left=left, color=colour, label=words)
        note_series(axes, words, range(len(shares)), shares[name].to_frame("value"), sideways=True)
        left += shares[name]
    category_axes(axes, list(shares.index), label)
    axes.set_xlim(0, 1)
    axes.grid(False)


def position_maps(panels: Mapping[Axes, pd.DataFrame]) -> None:
    """Draw each panel's rows of validation accuracy as a heat map, by epoch and answer position."""
    tables = {}
    for axes, rows in panels.items():
        table = rows.pivot_table("value", "epoch", "position")[list(rows.position.unique())]
        tables[axes] = table.rename_axis(index="Epoch", columns=POSITION_AXIS)
    heat_map(tables, Scale.share("Validation accuracy"))


def columns(axes: Axes, x: Any, rows: pd.DataFrame) -> None:
    """Draw an upright bar of either sign for each of `rows`, with its interval."""
    x = pd.Series(x).to_numpy(float)
    axes.bar(x, rows.value, 0.75, color=BLUE)
    axes.vlines(x, rows.low, rows.high, color=BLACK, linewidth=0.8)
    axes.axhline(0, color=BLACK, linewidth=0.6)
    note_series(axes, "", x, rows)


def circle(axes: Axes, points: NDArray, values: NDArray, period: int) -> None:
    """Draw [value, (cos, sin)] `points` and the unit circle, coloured by each value's remainder."""
    axes.add_patch(Circle((0, 0), 1, fill=False, color=GREY, linewidth=0.6))
    cosines, sines = points.T
    axes.scatter(cosines, sines, 5, values % period, cmap="hsv", vmin=0, vmax=period, lw=0)
    for value in range(0, period, math.ceil(period / 10)):
        place = 1.6 * np.exp(2j * np.pi * value / period)
        axes.text(place.real, place.imag, str(value), size=7, ha="center", va="center")
    axes.set(xlim=(-1.85, 1.85), ylim=(-1.85, 1.85), aspect="equal", xlabel="Cosine", ylabel="Sine")
    axes.grid(False)
    note_table(axes, pd.DataFrame(points, pd.Index(values, name="Number"), ["Cosine", "Sine"]))
