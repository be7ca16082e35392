"""A run's figures, finished alike for the page, for files and for a notebook."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from io import BytesIO

from matplotlib.figure import Figure

from arithlens.report.local_paths import without_local_paths
from arithlens.report.plotted import has_intervals
from arithlens.report.style import our_style
from arithlens.report.summary import Picture, Report
from arithlens.runs.stored import StoredRun


def pictures_of(run: StoredRun, report: Report) -> Iterator[Picture]:
    """Yield the report's pictures, finished. Call it under `our_style`."""
    for picture in report.draw(run):
        _name_every_x_axis(picture.figure)
        if has_intervals(picture.figure) and "interval" not in picture.caption:
            more = "Bands and whiskers are 95% intervals."
            picture = replace(picture, caption=f"{picture.caption} {more}")
        yield picture


def figures_of(run: StoredRun, report: Report) -> dict[str, Figure]:
    """Return the figures by name, in our style whatever the user's is when they are shown."""
    run = without_local_paths(run)
    with our_style():
        figures = {picture.name: picture.figure for picture in pictures_of(run, report)}
        for figure in figures.values():
            # Ticks take their style when they are first drawn.
            figure.draw_without_rendering()
            # Jupyter shows a figure by itself only once pyplot has been used.
            vars(figure)["_repr_png_"] = partial(as_bytes, figure, "png")
    return figures


def as_bytes(figure: Figure, kind: str) -> bytes:
    # Through memory: Matplotlib's PDF writer hides a full disk behind its own error.
    drawn = BytesIO()
    figure.savefig(drawn, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
    return drawn.getvalue()


def _name_every_x_axis(figure: Figure) -> None:
    """Label each panel that shares its x axis. Matplotlib would label only the lowest."""
    for axes in figure.axes:
        sharing = axes.get_shared_x_axes().get_siblings(axes)
        if len(sharing) > 1:
            label = max((panel.get_xlabel() for panel in sharing), key=len)
            axes.tick_params(labelbottom=True)
            axes.set_xlabel(label, visible=True)
