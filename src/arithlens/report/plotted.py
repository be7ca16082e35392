"""The values behind a figure. Each kind of plot notes what it draws, for the page to table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure

from arithlens.report.summary import GAP, Table, plain_number


@dataclass(frozen=True)
class _Unit:
    """How values are written: multiplied by `factor`, and followed by `symbol`."""

    factor: float = 1
    symbol: str = ""


_PLAIN = _Unit()
_PERCENT = _Unit(100, "%")
_POINTS = _Unit(100)


@dataclass(frozen=True)
class _Series:
    label: str
    places: list[Any]
    rows: pd.DataFrame


@dataclass(frozen=True)
class _Grid:
    table: pd.DataFrame
    measure: str = ""
    unit: _Unit = _PLAIN


@dataclass
class _Panel:
    """What was drawn on one pair of axes."""

    series: list[_Series] = field(default_factory=list)
    is_sideways: bool = False
    names: dict[str, Sequence[str]] = field(default_factory=dict)
    """For "x" or "y", the names of the places 0, 1, 2 and so on."""
    grid: _Grid | None = None

    @property
    def has_intervals(self) -> bool:
        return any(series.rows.low.notna().any() for series in self.series)


_panels: WeakKeyDictionary[Axes, _Panel] = WeakKeyDictionary()


def _panel_of(axes: Axes) -> _Panel:
    return _panels.setdefault(axes, _Panel())


def note_series(
    axes: Axes, label: str, places: Iterable[Any], rows: pd.DataFrame, sideways: bool = False
) -> None:
    """`rows` has a value for each place, and perhaps its low and high. A level's place is None."""
    panel = _panel_of(axes)
    rows = rows.reindex(columns=["value", "low", "high"])
    panel.series.append(_Series(label, list(places), rows))
    panel.is_sideways = sideways


def note_table(axes: Axes, table: pd.DataFrame) -> None:
    """Note a table of numbers that is already as it should be read."""
    _panel_of(axes).grid = _Grid(table)


def note_map(axes: Axes, table: pd.DataFrame, measure: str, is_percent: bool) -> None:
    """Note a heat map's cells, with its longer side running down the page."""
    if len(table.columns) > len(table):
        table = table.T
    if table.columns.name:
        measure += f", with a column for each of: {table.columns.name}"
    _panel_of(axes).grid = _Grid(table, measure, _PERCENT if is_percent else _PLAIN)


def note_names(axes: Axes, which: str, names: Sequence[str]) -> None:
    _panel_of(axes).names[which] = names


def has_intervals(figure: Figure) -> bool:
    return any(_panel_of(axes).has_intervals for axes in figure.axes)


def values_in(figure: Figure) -> Iterator[Table]:
    """Yield a table for each panel on which something was noted."""
    for axes in figure.axes:
        panel = _panel_of(axes)
        title = _one_line(axes.get_title("left"))
        if panel.grid is not None:
            yield _grid_table(panel.grid, title)
        elif panel.series:
            yield _series_table(axes, panel, title)


def label_text(label: Any) -> str:
    """Write the label of a row, a column or a place."""
    return plain_number(label, digits=6) if isinstance(label, float) else str(label)


def _series_table(axes: Axes, panel: _Panel, title: str) -> Table:
    """Return a table with a row for each place, and a column for each series."""
    place_axis: Axis = axes.yaxis if panel.is_sideways else axes.xaxis
    value_axis: Axis = axes.xaxis if panel.is_sideways else axes.yaxis
    names = panel.names.get("y" if panel.is_sideways else "x")
    unit = _unit_of(value_axis)
    columns = [_cells_by_place(series, unit, bool(names)) for series in panel.series]
    places = set().union(*columns) - {None}

    rows = []
    for place in sorted(places):
        # A level has the same value at every place.
        cells = [column.get(place, column.get(None, GAP)) for column in columns]
        rows.append([names[place] if names else label_text(place), *cells])
    if not places:
        rows.append(["any", *(column.get(None, GAP) for column in columns)])

    measure = _label_of(value_axis)
    headings = [_one_line(series.label) or measure for series in panel.series]
    title = _titled(title, measure)
    if panel.has_intervals:
        title += " (95% intervals)"
    return Table(title, [_label_of(place_axis), *headings], rows)


def _cells_by_place(series: _Series, unit: _Unit, has_names: bool) -> dict[Any, str]:
    largest = series.rows.astype(float).abs().max(axis=None)
    # Several points may share a place, as in a scatter.
    texts = defaultdict(list)
    for place, row in zip(series.places, series.rows.itertuples(), strict=True):
        if has_names and place is not None:
            # The bars or dots of one name are drawn a little apart.
            place = round(place)
        texts[place].append(_cell(unit, largest, row.value, row.low, row.high))
    return {place: "; ".join(cells) for place, cells in texts.items()}


def _grid_table(grid: _Grid, title: str) -> Table:
    table = grid.table
    values = table.to_numpy(float, na_value=np.nan)
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    rows = []
    for label, row in zip(table.index, values, strict=True):
        rows.append([label_text(label), *(_cell(grid.unit, largest, value) for value in row)])
    header = [str(table.index.name or ""), *map(label_text, table.columns)]
    return Table(_titled(title, grid.measure), header, rows)


def _titled(title: str, measure: str) -> str:
    if title and measure and title != measure:
        return f"{title}: {measure}"
    return title or measure


def _label_of(axis: Axis) -> str:
    """Return the axis's label, or else that of a panel which shares the axis."""
    axes = axis.axes
    if isinstance(axis, XAxis):
        labels = [panel.get_xlabel() for panel in axes.get_shared_x_axes().get_siblings(axes)]
    else:
        labels = [panel.get_ylabel() for panel in axes.get_shared_y_axes().get_siblings(axes)]
    return _one_line(axis.get_label_text() or next(filter(None, labels), ""))


def _unit_of(axis: Axis) -> _Unit:
    """Return the unit of the axis's ticks, as seen from how it would write a half."""
    half = axis.get_major_formatter()(0.5)
    if not half.startswith("50"):
        return _PLAIN
    return _PERCENT if half.endswith("%") else _POINTS


def _cell(unit: _Unit, largest: float, value: Any, low: Any = None, high: Any = None) -> str:
    if pd.isna(value):
        return GAP
    text = _number(unit, largest, value) + unit.symbol
    if pd.isna(low):
        return text
    return f"{text} [{_number(unit, largest, low)}, {_number(unit, largest, high)}]"


def _number(unit: _Unit, largest: float, value: float) -> str:
    text = plain_number(unit.factor * value, unit.factor * largest)
    if unit == _PERCENT and text == "100":
        # Only all is 100%.
        return plain_number(unit.factor * value, digits=6)
    return text


def _one_line(text: str) -> str:
    return " ".join(text.split())
