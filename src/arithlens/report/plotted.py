"""The values behind a figure. Each kind of plot notes what it draws, for the page to table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from arithlens.report.summary import GAP, Table, plain_number


@dataclass(frozen=True)
class _Series:
    label: str
    places: list[Any]
    rows: pd.DataFrame


@dataclass
class _Drawn:
    series: list[_Series] = field(default_factory=list)
    is_sideways: bool = False
    names: dict[str, Sequence[str]] = field(default_factory=dict)
    """By axis, those of the places 0, 1, 2 and so on."""
    grid: pd.DataFrame | None = None
    has_intervals: bool = False


_drawn: WeakKeyDictionary[Axes, _Drawn] = WeakKeyDictionary()


def note_series(
    axes: Axes, label: str, places: Iterable[Any], rows: pd.DataFrame, sideways: bool = False
) -> None:
    """`rows` has a value for each place, and perhaps its low and high. A level's place is None."""
    own, rows = _drawn.setdefault(axes, _Drawn()), rows.reindex(columns=["value", "low", "high"])
    own.series.append(_Series(label, list(places), rows))
    own.is_sideways = sideways
    own.has_intervals |= bool(rows.low.notna().any())


def note_grid(axes: Axes, grid: pd.DataFrame) -> None:
    """A map, or any table that is already as it should be read."""
    _drawn.setdefault(axes, _Drawn()).grid = grid


def note_names(axes: Axes, which: str, names: Sequence[str]) -> None:
    _drawn.setdefault(axes, _Drawn()).names[which] = names


def has_intervals(figure: Figure) -> bool:
    return any(_drawn[axes].has_intervals for axes in figure.axes if axes in _drawn)


def values_in(figure: Figure) -> Iterator[Table]:
    """A table for each panel."""
    for axes in (axes for axes in figure.axes if axes in _drawn):
        own, title = _drawn[axes], _one_line(axes.get_title("left"))
        if own.grid is not None:
            yield _grid_table(figure, axes, own.grid, title)
        elif own.series:
            yield _series_table(axes, own, title)


def _series_table(axes: Axes, own: _Drawn, title: str) -> Table:
    along, across = (axes.yaxis, axes.xaxis) if own.is_sideways else (axes.xaxis, axes.yaxis)
    names, scale = own.names.get("y" if own.is_sideways else "x"), _scale_of(across)
    cells: dict[Any, dict[int, str]] = {}
    for column, series in enumerate(own.series):
        largest = series.rows.astype(float).abs().max(axis=None)
        for place, row in zip(series.places, series.rows.itertuples(), strict=True):
            key = round(place) if names and place is not None else place
            # Several points may share a place, as in a scatter.
            here = cells.setdefault(key, {})
            text = _cell(scale, largest, row.value, row.low, row.high)
            here[column] = f"{here[column]}; {text}" if column in here else text
    levels, columns = cells.pop(None, {}), range(len(own.series))
    rows = [
        [
            names[place] if names else _name(place),
            *((levels | cells[place]).get(k, GAP) for k in columns),
        ]
        for place in sorted(cells)
    ] or [["any", *(levels.get(k, GAP) for k in columns)]]
    measure = _label_of(across)
    header = [_label_of(along), *(_one_line(each.label) or measure for each in own.series)]
    return Table(_titled(title, measure) + " (95% intervals)" * own.has_intervals, header, rows)


def _grid_table(figure: Figure, axes: Axes, grid: pd.DataFrame, title: str) -> Table:
    bars = [image.colorbar for each in figure.axes for image in each.images if image.colorbar]
    scale = 1.0, ""
    if not axes.images:
        header = [str(grid.index.name), *map(str, grid.columns)]
    else:
        key = bars[0].ax.yaxis
        down, across, scale = _label_of(axes.yaxis), _label_of(axes.xaxis), _scale_of(key)
        if grid.shape[1] > grid.shape[0]:
            grid, down, across = grid.T, across, down
        header = [down, *map(_name, grid.columns)]
        title = _titled(title, _label_of(key)) + f", with a column for each of: {across}" * bool(
            across
        )
    largest = grid.astype(float).abs().max(axis=None)
    rows = [
        [_name(name), *(_cell(scale, largest, value) for value in values)]
        for name, values in zip(grid.index, grid.to_numpy(float), strict=True)
    ]
    return Table(title, header, rows)


def _titled(title: str, measure: str) -> str:
    return ": ".join(filter(None, dict.fromkeys([title, measure])))


def _label_of(axis: Axis) -> str:
    """Its own, or that of a panel which shares the axis."""
    which = "x" if axis is axis.axes.xaxis else "y"
    shared = getattr(axis.axes, f"get_shared_{which}_axes")().get_siblings(axis.axes)
    labels = (getattr(axes, f"get_{which}label")() for axes in (axis.axes, *shared))
    return _one_line(next(filter(None, labels), ""))


def _scale_of(axis: Axis) -> tuple[float, str]:
    """The factor and the unit with which its ticks are written."""
    half = axis.get_major_formatter()(0.5)
    return (100, "%" * half.endswith("%")) if half.startswith("50") else (1, "")


def _cell(
    scale: tuple[float, str], largest: float, value: Any, low: Any = None, high: Any = None
) -> str:
    if pd.isna(value):
        return GAP
    factor, unit = scale

    def shown(number: float) -> str:
        text = plain_number(factor * number, factor * largest)
        if unit and text == "100":
            # Only all is 100%.
            return plain_number(factor * number, digits=6)
        return text

    text = shown(value) + unit
    return text if pd.isna(low) else f"{text} [{shown(low)}, {shown(high)}]"


def _name(place: Any) -> str:
    return plain_number(place, digits=6) if isinstance(place, float) else str(place)


def _one_line(text: str) -> str:
    return " ".join(text.split())
