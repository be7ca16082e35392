"""What is wrong with a drawn figure: text that overlaps or is cut off, and unlabelled axes."""

import re
from itertools import combinations

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg


def faults(figure):
    FigureCanvasAgg(figure).draw()
    boxes = [(text.get_text(), text.get_window_extent().padded(-1)) for text in _texts(figure)]
    for name, box in boxes:
        if not (figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1)):
            yield f"{name!r} is cut off"
    for (first, one), (second, other) in combinations(boxes, 2):
        if one.overlaps(other):
            yield f"{first!r} overlaps {second!r}"
    for legend in _legends(figure):
        if any(legend.get_window_extent().overlaps(axes.bbox.padded(-1)) for axes in figure.axes):
            yield "a legend covers a plot"
    for axes in figure.axes:
        if min(axes.bbox.size) < figure.dpi / 3 and axes.get_label() != "<colorbar>":
            yield f"the plot {axes.get_title('left')!r} is squeezed"
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>" and axes.axison]
    if plots and not any(_is_explained(axes.yaxis) for axes in plots):
        yield "no y axis is labelled"
    for axes in plots:
        if not (axes.get_xticklabels() and _is_explained(axes.xaxis)):
            yield f"the plot {axes.get_title('left')!r} has no labelled x axis"


def _legends(figure):
    return [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]


def _texts(figure):
    texts = [*figure.texts]
    for legend in _legends(figure):
        texts += [*legend.get_texts(), legend.get_title()]
    for axes in figure.axes:
        texts += [*axes.texts, axes.title, axes._left_title]
        for axis in (axes.xaxis, axes.yaxis) * axes.axison:
            texts += [axis.label, *(tick.label1 for tick in axis._update_ticks())]
            texts += [tick.label2 for tick in axis._update_ticks()]
    return [text for text in texts if text.get_visible() and text.get_text().strip()]


def _is_explained(axis):
    """By a label, or by ticks that are names."""
    ticks = "".join(tick.get_text() for tick in axis.get_ticklabels())
    return bool(axis.get_label_text()) or any(map(str.isalpha, ticks))


def untabled(figure, tables):
    """The points of lines, and the cells of maps, that are in none of `tables`."""
    numbers = np.array(
        [
            float(found)
            for table in tables
            for row in table.rows
            for found in re.findall(r"-?[\d.]+(?:e[-+]\d+)?", " ".join(row[1:]))
        ]
    )
    for axes in (axes for axes in figure.axes if axes.get_label() != "<colorbar>"):
        # Lines with no name that span the whole plot are guides.
        lines = [
            line
            for line in axes.lines
            if line.get_transform() == axes.transData or not line.get_label().startswith("_")
        ]
        points = [point for line in lines for point in line.get_xydata()]
        points += [[cell] for image in axes.images for cell in image.get_array().compressed()]
        # A table gives 0 for what is within rounding of it, beside the largest value.
        rounding = 1e-6 * np.abs(numbers).max(initial=0)
        for point in (np.array(point, float) for point in points):
            either = np.concatenate([point, 100 * point])[:, None]
            is_tabled = np.isclose(either, numbers, rtol=6e-3, atol=rounding).any()
            if np.isfinite(point).all() and not is_tabled:
                yield axes.get_title("left"), point
