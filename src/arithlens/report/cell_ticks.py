"""The ticks of a heat map's rows and columns, turned and thinned so that none overlap."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import Formatter, Locator

from arithlens.report.plotted import label_text
from arithlens.report.style import shorten

CHARACTER_WIDTH = 0.64
"""The width of a usual character, as a share of the font's size."""
_USUAL_POINTS = 9
_SMALL_POINTS = 7
_LONGEST_ROW_NAME = 24
_LONGEST_COLUMN_NAME = 12
_LONGEST_UPRIGHT_IN_USUAL_SIZE = 5
# The distance between lines of text, as a multiple of the font's size.
_LINE_SPACING = 1.1
# The share of its first size that a panel is taken to keep, once the figure is laid out.
_KEPT_IN_LAYOUT = 0.9


def are_numbers(labels: pd.Index) -> bool:
    return all(isinstance(label, Real) for label in labels)


def label_rows(axes: Axes, labels: pd.Index) -> None:
    axis = axes.yaxis
    # A panel that shares its neighbour's rows shows no ticks, and so needs no name for them.
    if axis.get_tick_params().get("labelleft", True):
        axis.set_label_text(str(labels.name or ""), parse_math=False)
    texts = [shorten(label_text(label), _LONGEST_ROW_NAME) for label in labels]
    if are_numbers(labels):
        _set_ticks(axis, labels, texts, _USUAL_POINTS, spacing=1.8)
    else:
        size = _fitting_size(axis, len(texts), _LINE_SPACING) or _SMALL_POINTS
        _set_ticks(axis, labels, texts, size, _LINE_SPACING)


def label_columns(axes: Axes, labels: pd.Index, marks: Sequence[float] = ()) -> None:
    """Names lie flat if they all fit, and else stand upright. `marks` are as for `heat_map`."""
    axis = axes.xaxis
    axis.set_label_text(str(labels.name or ""), parse_math=False)
    if marks:
        numbers = labels.to_numpy(float)
        order = np.argsort(numbers)
        axis.set_ticks(np.interp(marks, numbers[order], order), [f"{mark:g}" for mark in marks])
        return
    texts = [shorten(label_text(label), _LONGEST_COLUMN_NAME) for label in labels]
    longest = max(map(len, texts))
    width = CHARACTER_WIDTH * longest
    flat_size = _fitting_size(axis, len(texts), width + 0.3)
    if are_numbers(labels):
        _set_ticks(axis, labels, texts, _USUAL_POINTS, spacing=width + 0.8)
    elif flat_size:
        _set_ticks(axis, labels, texts, flat_size, spacing=width + 0.1)
    else:
        size = _fitting_size(axis, len(texts), _LINE_SPACING)
        # Long upright names take their room from the map.
        if not size or longest > _LONGEST_UPRIGHT_IN_USUAL_SIZE:
            size = _SMALL_POINTS
        _set_ticks(axis, labels, texts, size, _LINE_SPACING)
        axis.set_tick_params(labelrotation=90)


def _fitting_size(axis: Axis, count: int, spacing: float) -> int | None:
    """Return the largest font size at which `count` labels are likely to fit, if there is one."""
    size = int(_KEPT_IN_LAYOUT * _length_in_points(axis) / (count * spacing))
    return min(size, _USUAL_POINTS) if size >= _SMALL_POINTS else None


def _length_in_points(axis: Axis) -> float:
    box = axis.axes.bbox
    pixels = box.width if isinstance(axis, XAxis) else box.height
    return 72 * pixels / axis.axes.figure.dpi


def _set_ticks(axis: Axis, labels: pd.Index, texts: list[str], size: float, spacing: float) -> None:
    """`spacing` is the least distance from one tick to the next, as a multiple of `size`."""
    axis.set_major_locator(_FittingCells(labels, spacing * size))
    axis.set_major_formatter(_CellNames(texts))
    axis.set_tick_params(labelsize=size)
    if any("$" in text for text in texts):
        # Make every tick now: one made later, under the user's style, would read $x$ as maths.
        for tick in axis.get_major_ticks(len(texts)):
            tick.label1.set_parse_math(False)


class _FittingCells(Locator):
    """Ticks at as many cells as are `points` apart on the axis, at the size it is drawn."""

    axis: Axis

    def __init__(self, labels: pd.Index, points: float):
        self._labels = labels
        self._points = points
        # Labels that count up by one, such as layers, are best read at round numbers.
        self._is_count = are_numbers(labels) and bool((np.diff(labels.to_numpy(float)) == 1).all())

    def __call__(self) -> list[int]:
        cells = range(len(self._labels))
        room = max(_length_in_points(self.axis), self._points)
        step = math.ceil(len(cells) * self._points / room)
        if self._is_count:
            round_step = _round_up(step)
            round_cells = [cell for cell in cells if self._labels[cell] % round_step == 0]
            if round_cells:
                return round_cells
        # From the end, since a prompt's last token matters most.
        return sorted(cells[::-step])


def _round_up(step: int) -> int:
    """Return the least of 1, 2, 5, 10, 20, 50 and so on that is at least `step`."""
    power = 10 ** int(math.log10(step))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= step)


class _CellNames(Formatter):
    def __init__(self, texts: list[str]):
        self._texts = texts

    def __call__(self, x: float, pos: int | None = None) -> str:
        cell = round(x)
        return self._texts[cell] if 0 <= cell < len(self._texts) else ""
