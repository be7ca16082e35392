"""The addition study's figures."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from arithlens.datasets.styles import FAILURES
from arithlens.report import plots, style
from arithlens.report.style import Look
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.addition.lookup import STYLE_NAMES, SUBSET_NAMES, figures_of, styles_of

# Hollow and of different sizes, since curves often coincide at 0 or 100%.
_LOOKS = {
    "direct": Look("", style.ORANGE, "s", markersize=9, fillstyle="none"),
    "cot": Look("", style.GREEN, "D", markersize=5.5, fillstyle="none"),
    "tool": Look("", style.BLUE, "o"),
}


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics, styles = figures_of(run), styles_of(run)
    model = style.model_name(run)
    figure = Figure(figsize=(max(5.2, 1 + 3.1 * len(styles)), 4.3 if len(styles) == 1 else 3.4))
    figure.suptitle(f"Accuracy by operand length in {model}")
    for axes, name in zip(figure.subplots(1, len(styles), squeeze=False)[0], styles, strict=True):
        _length_map(axes, select(metrics, "cell_accuracy", style=name), run.info["arms"][name])
        axes.set_title(STYLE_NAMES[name])
    counts = select(metrics, "cell_accuracy").n
    sizes = " to ".join(dict.fromkeys(f"{n:,}" for n in (counts.min(), counts.max())))
    figure.colorbar(axes.images[0], label="Final answer right", format=style.PERCENT)
    yield Picture(
        "lengths",
        "Accuracy (%) by the two operands' lengths. The frame marks the training range. "
        f"Cells hold {sizes} sums.",
        figure,
    )

    subsets = {
        s: name for s, name in SUBSET_NAMES.items() if len(select(metrics, "accuracy", subset=s))
    }
    figure = Figure(figsize=(7.2, 0.4 + len(styles) * (0.9 + 0.24 * len(subsets))))
    for axes, name in zip(figure.subplots(len(styles), squeeze=False)[:, 0], styles, strict=True):
        rows = select(metrics, "outcome_share", style=name)
        table = rows.pivot_table("value", "subset", "outcome").reindex(columns=FAILURES[name])
        table = table.loc[[subset for subset in subsets if subset in table.index]]
        table.insert(0, "correct", 1 - table.sum(axis=1))
        plots.stacked(axes, table.rename(index=subsets), "Share of sums")
        axes.set_title(STYLE_NAMES[name])
        style.legend_beside(axes, labelspacing=0.3)
    yield Picture(
        "failures",
        "Outcomes on each test set. A trace is classed by its first faulty step.",
        figure,
    )

    figure = Figure(figsize=(7.2, 3.2))
    panels = figure.subplots(1, 1 + ("cot" in styles), squeeze=False)[0]
    for name in styles:
        for subset, label, dashes in (("in_range", "in range", ":"), ("repeats", "beyond", "-")):
            rows = select(metrics, "error_rate", style=name, subset=subset).query("n >= 10")
            if len(rows := rows.sort_values("trailing_run")):
                look = replace(
                    _LOOKS[name], label=f"{STYLE_NAMES[name]}, {label}", linestyle=dashes
                )
                plots.band(panels[0], rows.trailing_run, rows, **vars(look))
    style.count_axis(panels[0], "Repeats of an operand's last digit")
    style.share_axis(panels[0], "Error rate")
    if "cot" in styles:
        for subset, dashes in (("in_range", ":"), ("beyond", "-")):
            rows = select(metrics, "column_accuracy", subset=subset)
            plots.band(
                panels[1], rows.column, rows, **vars(replace(_LOOKS["cot"], linestyle=dashes))
            )
        style.count_axis(panels[1], "Column of the trace, from the units")
        style.share_axis(panels[1], "Column right")
    style.legend_below(figure, 3)
    yield Picture(
        "repeats",
        "Error rate by the run of one digit that ends an operand, where n is at least 10. Beyond "
        "the training range, operands were made to have each run."
        + " Right: how often each column of a trace is the true one."
        * ("cot" in styles),
        figure,
    )


def _length_map(axes: Axes, rows: pd.DataFrame, arm: dict) -> None:
    lengths = sorted({*rows.a_digits, *rows.b_digits})
    grid = rows.pivot_table("value", "a_digits", "b_digits").reindex(lengths, columns=lengths)
    plots.heatmap(axes, grid, 0, 1, origin="lower", aspect="equal")
    shown = range(0, len(lengths), -(-len(lengths) // 12))
    names = [str(lengths[index]) for index in shown]
    axes.set(xlabel="Digits in b", ylabel="Digits in a")
    axes.set_xticks(shown, names)
    axes.set_yticks(shown, names)
    if len(lengths) <= 12:
        plots.write_cells(axes, 100 * grid, "{:.0f}", 50, size=8 if len(lengths) < 9 else 6.5)
    trained = [
        i for i, n in enumerate(lengths) if arm["train_digits"][0] <= n <= arm["train_digits"][1]
    ]
    corner, side = (trained[0] - 0.5,) * 2, len(trained)
    axes.add_patch(
        Rectangle(corner, side, side, fill=False, color=style.RED, lw=2.5, clip_on=False, zorder=5)
    )
