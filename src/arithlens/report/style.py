"""One look for every figure. Colours are Okabe and Ito's, which stay apart in colour blindness."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.style import context
from matplotlib.ticker import MaxNLocator

from arithlens.report.plotted import note_names
from arithlens.runs.stored import StoredRun

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#8A8A8A", "#000000"
YELLOW = "#F0E442"
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BLACK, GREY)
MARKERS = "os^Dv<>P"
PERCENT = "{x:z.0%}"
POSITION_AXIS = "Answer digit, highest first"
# The width of a legend's entry: its key, and each character of its label.
_KEY_INCHES = 0.55
_CHARACTER_INCHES = 0.07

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


def our_style() -> AbstractContextManager[None]:
    """Return a context in which figures have our style. The user's own is back after it."""
    return context(["default", STYLE])


@dataclass(frozen=True)
class Look:
    """How one series is named and drawn."""

    label: str
    color: str
    marker: str = ""
    linestyle: str = "-"
    linewidth: float = 1.5
    markersize: float = 3.5
    fillstyle: str = "full"
    zorder: int = 2


def look(index: int) -> tuple[str, str]:
    """Return the colour and marker of one of many series."""
    lap, colour = divmod(index, len(COLOURS))
    # When a colour comes round again, it has the next marker.
    return COLOURS[colour], MARKERS[(index + lap) % len(MARKERS)]


def legend_below(figure: Figure, columns: int) -> None:
    """Add one entry for each label in the figure, in as many of `columns` as there is room for."""
    entries = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(dict(zip(labels, handles, strict=True)))
    widest = _KEY_INCHES + _CHARACTER_INCHES * max(map(len, entries), default=0)
    most_columns = max(1, min(columns, int(figure.get_figwidth() / widest)))
    lines = max(1, math.ceil(len(entries) / most_columns))
    even_columns = max(1, math.ceil(len(entries) / lines))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=even_columns)


def add_panels(figure: Figure, count: int, columns: int) -> list[Axes]:
    """Add `count` panels in rows of `columns`, of which the last may be short."""
    rows = math.ceil(count / columns)
    return [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def legend_beside(axes: Axes, **options: Any) -> None:
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), **options)


def category_axes(axes: Axes, names: list[str], label: str) -> None:
    """Name the rows from the top down, and make the x axis a share."""
    named_rows(axes, names)
    axes.set(xlim=(-0.03, 1.03), xlabel=label)
    axes.xaxis.set_major_formatter(PERCENT)


def named_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    note_names(axes, "y", names)


def share_axis(axes: Axes, label: str) -> None:
    axes.set(ylim=(-0.02, 1.02), ylabel=label)
    axes.yaxis.set_major_formatter(PERCENT)


def count_axis(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def position_axis(axes: Axes, positions: list[str]) -> None:
    shown = range(0, len(positions), math.ceil(len(positions) / 6))
    axes.set_xticks(shown, [positions[index] for index in shown])
    note_names(axes, "x", positions)
    axes.set_xlabel(POSITION_AXIS)


def shorten(name: str, most: int = 48) -> str:
    """Return at most `most` characters of `name`, from its end."""
    return name if len(name) <= most else "…" + name[1 - most :]


def model_name(run: StoredRun) -> str:
    """Return the model's name, short enough to share a title with other words."""
    return shorten(run.info["settings"]["model"], 32)
