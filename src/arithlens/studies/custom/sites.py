"""Showing a run that probed several positions or heads, or another component than the stream."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun

_NAMES = {"attn": "attention", "mlp": "the MLP", "neuron": "the MLP's neurons"}


def is_usual(run: StoredRun) -> bool:
    """Whether it read only the stream, at the last token."""
    return not {"block", "position"} & set(run.metrics)


def depth_of(run: StoredRun) -> str:
    return "block" if "block" in run.metrics else "layer"


def probe_scores(run: StoredRun) -> pd.DataFrame:
    return select(run.metrics, "accuracy" if run.info["classes"] else "r2", series="probe")


def best_site(run: StoredRun) -> Any:
    scores = probe_scores(run)
    return scores.loc[scores.value.idxmax()]


def through_best(run: StoredRun) -> pd.DataFrame:
    """The metrics of the best site's position and head, with its blocks as `layer`."""
    rows, best = run.metrics, best_site(run)
    for column in {"position", "index"} & set(rows):
        rows = rows[rows[column] == best[column]]
    return rows.rename(columns={"block": "layer"})


def site_name(row: Any) -> str:
    if "index" in row:
        name = f"head {row.block}.{row['index']}"
    else:
        name = (
            f"{_NAMES[row.component]} of block {row.block}"
            if "block" in row
            else f"layer {row.layer}"
        )
    return name + (f", at position {row.position}" if "position" in row else "")


def maps(run: StoredRun) -> Iterator[Picture]:
    scores, depth = probe_scores(run), depth_of(run)
    across = "index" if "index" in scores else "position"
    if across not in scores or scores[across].nunique() == 1:
        return
    is_split = across == "index" and "position" in scores
    panels = list(scores.groupby("position", sort=False)) if is_split else [(None, scores)]
    figure = Figure(figsize=(7.2, 0.6 + 2.6 * len(panels)))
    for axes, (position, rows) in zip(
        figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True
    ):
        grid = rows.pivot_table("value", across, depth, sort=False)
        image = plots.heatmap(axes, grid, 0, 1, origin="lower")
        shown = range(0, len(grid), -(-len(grid) // 12))
        axes.set_yticks(shown, map(str, grid.index[shown]))
        axes.set(
            title=f"Position {position}" * is_split,
            ylabel="Head" if across == "index" else "Position",
        )
        style.count_axis(axes, depth.capitalize())
    label, form = ("Accuracy", style.PERCENT) if run.info["classes"] else ("R²", None)
    figure.colorbar(image, ax=figure.axes, label=f"{label}, held out", format=form)
    yield Picture("sites", "The probe at every site. metrics.csv has each one's controls.", figure)
