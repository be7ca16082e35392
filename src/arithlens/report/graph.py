"""A directed graph of labelled boxes, drawn from the top down."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

from arithlens.report.style import GREY

# In inches.
_BOX_WIDTH = 1.9
_BOX_HEIGHT = 0.5
_COLUMN_WIDTH = 2.05
_ROW_HEIGHT = 0.78
_LANE_WIDTH = 0.1
_LINE_HEIGHT = 0.15
_MARGIN = 1.0


@dataclass(frozen=True)
class Node:
    title: str
    lines: Sequence[str]
    colour: str
    parents: Sequence[str]


@dataclass(frozen=True)
class _Lane:
    """The narrow place in which a long arrow crosses one row."""

    parent: str
    child: str
    row: int


_Stop = str | _Lane
"""What an arrow passes: a node, by its name, or a lane."""


def graph(nodes: Mapping[str, Node]) -> Figure:
    """Draw `nodes`, in which parents come before their children, with room for a legend below."""
    row_of = _rows(nodes)
    routes = _routes(nodes, row_of)
    x_of = _middles(row_of, routes)
    row_count = 1 + max(row_of.values())
    furthest = max(abs(x) for x in x_of.values())
    width = max(7.2, 2 * furthest + _COLUMN_WIDTH)

    figure = Figure(figsize=(width, _ROW_HEIGHT * row_count + _MARGIN))
    axes = figure.subplots()
    axes.set_axis_off()
    axes.set_xlim(-width / 2, width / 2)
    axes.set_ylim(_ROW_HEIGHT * (row_count - 0.5), -_ROW_HEIGHT / 2)
    for name, node in nodes.items():
        _draw_box(axes, node, x_of[name], _ROW_HEIGHT * row_of[name])
    for route in routes:
        _draw_arrow(axes, [x_of[stop] for stop in route], first_row=row_of[route[0]])
    return figure


def _draw_box(axes: Axes, node: Node, x: float, y: float) -> None:
    corner = (x - _BOX_WIDTH / 2, y - _BOX_HEIGHT / 2)
    box = FancyBboxPatch(corner, _BOX_WIDTH, _BOX_HEIGHT, "round,pad=0,rounding_size=0.06")
    box.set(facecolor=node.colour, edgecolor=GREY)
    axes.add_patch(box)
    top = y - _LINE_HEIGHT * len(node.lines) / 2
    axes.text(x, top, node.title, ha="center", va="center", size=8, weight="bold")
    for index, line in enumerate(node.lines, start=1):
        axes.text(x, top + _LINE_HEIGHT * index, line, ha="center", va="center", size=7)


def _draw_arrow(axes: Axes, xs: list[float], first_row: int) -> None:
    """Draw an arrow down through one of `xs` in each row, from a box's foot to another's top."""
    corners = []
    for row, x in enumerate(xs, start=first_row):
        y = _ROW_HEIGHT * row
        corners += [(x, y - _BOX_HEIGHT / 2), (x, y + _BOX_HEIGHT / 2)]
    arrow = FancyArrowPatch(path=Path(corners[1:-1]), arrowstyle="-|>")
    arrow.set(edgecolor=GREY, facecolor=GREY, linewidth=0.8, mutation_scale=7)
    axes.add_patch(arrow)


def _rows(nodes: Mapping[str, Node]) -> dict[_Stop, int]:
    """Return each node's row, from the top. A node stands just above its highest child."""
    height: dict[str, int] = {}
    for name in reversed(list(nodes)):
        children = [child for child, node in nodes.items() if name in node.parents]
        height[name] = max((height[child] + 1 for child in children), default=0)
    top = max(height.values())
    return {name: top - height[name] for name in nodes}


def _routes(nodes: Mapping[str, Node], row_of: dict[_Stop, int]) -> list[list[_Stop]]:
    """Return the stops of each arrow: its parent, a lane in each row between, and its child."""
    routes: list[list[_Stop]] = []
    for child, node in nodes.items():
        for parent in node.parents:
            rows_between = range(row_of[parent] + 1, row_of[child])
            lanes = [_Lane(parent, child, row) for row in rows_between]
            routes.append([parent, *lanes, child])
    return routes


def _middles(row_of: dict[_Stop, int], routes: list[list[_Stop]]) -> dict[_Stop, float]:
    """Return the x of each box and lane.

    Rows are placed from the bottom up, each in the order of where its arrows go on to.
    """
    row_of = dict(row_of)
    next_stops = defaultdict(list)
    for route in routes:
        for stop, next_stop in pairwise(route):
            next_stops[stop].append(next_stop)
            if isinstance(stop, _Lane):
                row_of[stop] = stop.row

    x_of: dict[_Stop, float] = {}

    def heading_for(stop: _Stop) -> float:
        return float(np.mean([x_of[next_stop] for next_stop in next_stops[stop]] or [0]))

    for row in range(max(row_of.values()), -1, -1):
        stops = sorted((stop for stop in row_of if row_of[stop] == row), key=heading_for)
        is_lane = [isinstance(stop, _Lane) for stop in stops]
        widths = np.where(is_lane, _LANE_WIDTH, _COLUMN_WIDTH)
        middles = widths.cumsum() - widths / 2 - widths.sum() / 2
        x_of.update(zip(stops, middles, strict=True))
    return x_of
