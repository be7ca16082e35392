"""What the reports of layer sweeps share: a look for each series, their curves and their table."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from arithlens.report import style
from arithlens.report.summary import Named, Table, one, select
from arithlens.runs.run import Run

_LOOKS: dict[str, tuple[str, dict[str, Any]]] = {
    "probe": ("Probe", {"color": style.BLUE, "linewidth": 2.2, "marker": "o", "zorder": 4}),
    "operands": ("Operands only", {"color": style.GREEN, "linestyle": "--"}),
    "tokens": ("Tokens only", {"color": style.GREEN, "linestyle": "--"}),
    "random_weights": ("Random weights", {"color": style.ORANGE, "marker": "s", "markersize": 2.5}),
    "shuffled": ("Shuffled labels", {"color": style.GREY}),
    "majority": ("Constant guess", {"color": style.BLACK, "linestyle": ":"}),
    "transfer": ("Transfer to −b + a", {"color": style.RED, "marker": "^", "markersize": 3}),
    "both_forms": ("Fitted on both forms", {"color": style.PURPLE, "linestyle": "-."}),
}
LAYER_AXIS = "Layer (0 is the input to the first block)"
SERIES = {series: label for series, (label, _) in _LOOKS.items()}


def plot_series(axes: Axes, metrics: pd.DataFrame, metric: str) -> None:
    for series, (label, look) in _LOOKS.items():
        if len(rows := select(metrics, metric, series=series)):
            style.band(axes, rows.layer, rows, label=label, **look)
    style.count_axis(axes, LAYER_AXIS)
    axes.margins(x=0.01)


def series_table(
    last: pd.DataFrame, columns: Mapping[str, tuple[str, Callable[[Any], str]]]
) -> Table:
    """One layer's rows by series, in those of `columns` that were measured."""
    columns = {metric: column for metric, column in columns.items() if len(select(last, metric))}
    first = select(last, next(iter(columns)))
    rows = [
        [name, *(show(one(last, metric, series=series)) for metric, (_, show) in columns.items())]
        for series, name in SERIES.items()
        if series in set(first.series)
    ]
    title = (
        f"Held-out probes at layer {first.layer.iloc[0]} (n = {first.n.iloc[0]:,}; 95% intervals)"
    )
    return Table(title, ["Series", *(name for name, _ in columns.values())], rows)


def skipped_controls(run: Run) -> list[str]:
    skipped = ", ".join(run.info["settings"]["skip_controls"])
    return [f"Controls not run: {skipped}. The score may mislead without them."] * bool(skipped)


def probe_curves(run: Run) -> Named:
    """A probe never goes into a comparison without its controls."""
    for metric, unit in (("accuracy", "accuracy"), ("r2", "R²")):
        for series, name in SERIES.items():
            if series != "both_forms":
                yield f"{name}: {unit}", select(run.metrics, metric, series=series)
