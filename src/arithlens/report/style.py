"""One look for every figure. Colours are Okabe and Ito's, which stay apart in colour blindness."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from arithlens.runs.run import Run

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#8A8A8A", "#000000"
YELLOW = "#F0E442"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BLACK, GREY)
MARKERS = "os^Dv<>P"
PERCENT = "{x:.0%}"
_KEY_INCHES, _CHARACTER_INCHES = 0.55, 0.07

STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.titlesize": 11,
    "font.size": 9,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 3.5,
    # Journals want TrueType, and a model's name is never mathematics.
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "savefig.dpi": 200,
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    figure: Figure


def look(index: int) -> tuple[str, str]:
    """The colour and marker of one of many series."""
    return COLOURS[index % len(COLOURS)], MARKERS[(index + index // len(COLOURS)) % len(MARKERS)]


def band(axes: Axes, x: Any, rows: pd.DataFrame, color: str, among: int = 1, **line: Any) -> None:
    """A line of `rows.value` with its interval shaded, more faintly `among` many."""
    x = pd.Series(x).to_numpy(float)
    axes.fill_between(
        x, rows.low, rows.high, color=color, alpha=min(0.13, 0.5 / among), linewidth=0
    )
    axes.plot(x, rows.value, color=color, **line)


def dots(
    axes: Axes, places: Any, rows: pd.DataFrame, color: str, marker: str = "o", **dot: Any
) -> None:
    """`rows.value` along x with its interval, one row of the plot each."""
    axes.hlines(places, rows.low, rows.high, color=color, linewidth=1.2)
    axes.plot(rows.value, places, color=color, marker=marker, markersize=4.5, linestyle="", **dot)


def bars(axes: Axes, names: list[str], series: Mapping[str, Sequence[Any]], label: str) -> None:
    """A group of bars per name, from the top down. Each series has a row, or None, per name."""
    height = 0.8 / len(series)
    for index, (title, rows) in enumerate(series.items()):
        found = [(i - 0.4 + height * (index + 0.5), r) for i, r in enumerate(rows) if r is not None]
        places, values = [place for place, _ in found], [row.value for _, row in found]
        if not found:
            continue
        colour = look(index)[0]
        # Once the colours come round again.
        hatch = "///" if index >= len(COLOURS) else ""
        axes.barh(places, values, height, color=colour, label=title, hatch=hatch, ec="white", lw=0)
        axes.hlines(places, [r.low for _, r in found], [r.high for _, r in found], BLACK, lw=0.8)
        # A score of zero has no bar to show its colour.
        axes.plot(
            values, places, "o", c=colour, ms=5, mec="white", mew=0.5, clip_on=False, zorder=3
        )
    category_axes(axes, names, label)
    axes.set_xlim(0, 1.02)
    axes.grid(False, axis="y")
    axes.grid(True, axis="x")


def stacked(axes: Axes, shares: pd.DataFrame, label: str) -> None:
    """A bar per row, cut into its columns. The first column is the good outcome."""
    left = pd.Series(0.0, shares.index)
    # No green, which would pass for success.
    for name, colour in zip(shares, (BLUE, GREY, ORANGE, RED, PURPLE, YELLOW, BLACK), strict=False):
        words = name.replace("_", " ").capitalize()
        axes.barh(range(len(shares)), shares[name], 0.75, left=left, color=colour, label=words)
        left += shares[name]
    category_axes(axes, list(shares.index), label)
    axes.set_xlim(0, 1)
    axes.grid(False)


def legend_below(figure: Figure, columns: int) -> None:
    """One entry for each label in the figure, in as many of `columns` as there is room for."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    widest = _KEY_INCHES + _CHARACTER_INCHES * max(map(len, entries), default=0)
    fitting = max(1, min(columns, int(figure.get_figwidth() / widest)))
    lines = max(1, math.ceil(len(entries) / fitting))
    even = max(1, math.ceil(len(entries) / lines))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=even)


def category_axes(axes: Axes, names: list[str], label: str) -> None:
    """Named rows from the top down, against a share."""
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(-0.03, 1.03), ylim=(len(names) - 0.5, -0.5), xlabel=label)
    axes.xaxis.set_major_formatter(PERCENT)


def share_axis(axes: Axes, label: str) -> None:
    axes.set(ylim=(-0.02, 1.02), ylabel=label)
    axes.yaxis.set_major_formatter(PERCENT)


def count_axis(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def position_axis(axes: Axes, positions: list[str]) -> None:
    shown = range(0, len(positions), -(-len(positions) // 10))
    axes.set_xticks(shown, [positions[index].removeprefix("C") for index in shown])
    axes.set_xlabel("Answer digit, from the left")


def position_map(axes: Axes, rows: pd.DataFrame) -> AxesImage:
    """`rows.value` by answer position and epoch."""
    positions = list(rows.position.unique())
    grid = rows.pivot_table("value", "epoch", "position")[positions]
    extent = (-0.5, len(positions) - 0.5, 0.5, len(grid) + 0.5)
    axes.grid(False)
    axes.set_ylabel("Epoch")
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    image = axes.imshow(
        grid, "cividis", vmin=0, vmax=1, aspect="auto", origin="lower", extent=extent
    )
    position_axis(axes, positions)
    return image


def shorten(name: str, most: int = 48) -> str:
    return name if len(name) <= most else "…" + name[1 - most :]


def model_name(run: Run) -> str:
    """Short enough to share a title with other words."""
    return shorten(run.info["settings"]["model"], 32)
