"""The figures of a run of `probe diff`."""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.report import plots, style
from arithlens.report.heat_map import percent_tick
from arithlens.report.layers import plot_series
from arithlens.report.style import Look
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun
from arithlens.sites import ATTN, EMBED, MLP, UNEMBED
from arithlens.studies.diff.lookup import SHARES, best_probe, variables_of
from arithlens.studies.diff.names import BASE, FROM, OPERANDS, RANDOM, TOP, TUNED, UP_TO, on_other

_MOST_VARIABLES = 12
_COMPONENTS = {
    ATTN: Look("Attention", style.ORANGE, "s"),
    MLP: Look("MLP", style.BLUE, "o"),
    EMBED: Look("Embedding, before block 0", style.GREEN, "D", "", markersize=5),
    UNEMBED: Look("Unembedding, after the last", style.PURPLE, "^", "", markersize=5),
}
_RANGES = {
    UP_TO: Look("Blocks 0 to k", style.BLUE, "o"),
    FROM: Look("Blocks k to the last", style.ORANGE, "s"),
}
_SETS = {
    TOP: Look("The top parts", style.BLUE, "o", linewidth=2.2),
    RANDOM: Look("Random parts", style.GREY, "s", "--"),
}
_PROBES = {
    TUNED: Look("Tuned", style.BLUE, "o", linewidth=2.2, zorder=4),
    BASE: Look("Base", style.ORANGE, "s", linewidth=2.2),
    on_other(TUNED): Look("The tuned probe on the base", style.BLUE, linestyle=":"),
    on_other(BASE): Look("The base's probe on the tuned", style.ORANGE, linestyle=":"),
    RANDOM_WEIGHTS: Look("Random weights", style.GREY),
}


def draw(run: StoredRun) -> Iterator[Picture]:
    panels = {"weight_change": "How far its weights moved"} | SHARES
    measured = {name: title for name, title in panels.items() if len(select(run.metrics, name))}
    if measured:
        yield _parts(run, measured)
    if len(select(run.metrics, "range_share")):
        yield _ranges(run)
    if len(select(run.metrics, "set_share")):
        yield _sets(run)
    if variables_of(run):
        yield _probes(run)
    if len(select(run.metrics, "epoch_gain")):
        yield _epochs(run)


def _parts(run: StoredRun, titles: dict[str, str]) -> Picture:
    columns = min(2, len(titles))
    figure = Figure(figsize=(7.6, 0.9 + 2.5 * math.ceil(len(titles) / columns)))
    panels = style.add_panels(figure, len(titles), columns)
    for axes, (metric, title) in zip(panels, titles.items(), strict=True):
        _by_block(axes, select(run.metrics, metric).dropna(subset="value"), run.info["blocks"])
        label = "‖tuned − base‖ / ‖base‖" if metric == "weight_change" else "Share of the gain"
        _shares_on(axes, label)
        axes.set_title(title)
    figure.suptitle(f"Each part of {style.model_name(run)}")
    style.legend_below(figure, 4)
    caption = (
        "How far a part's weights moved shows where training wrote. Only a share shows what "
        "mattered: grafting gives the base that part's tuned weights, reverting gives the tuned "
        "model the base's, and copying gives the base that part's tuned output."
    )
    return Picture("parts", caption, figure)


def _by_block(axes: Axes, rows: pd.DataFrame, blocks: int) -> None:
    """Draw a curve for each component, with the embedding and unembedding at either end."""
    is_end = rows.block.isna()
    rows = rows.assign(block=rows.block.fillna(rows.component.map({EMBED: -1, UNEMBED: blocks})))
    plots.curves(axes, rows, "block", _COMPONENTS, by="component")
    for end in rows[is_end].itertuples():
        axes.vlines(end.block, end.low, end.high, _COMPONENTS[end.component].color, linewidth=1)
    style.count_axis(axes, "Block")
    axes.set_xticks([tick for tick in axes.get_xticks() if 0 <= tick < blocks])


def _ranges(run: StoredRun) -> Picture:
    figure = Figure(figsize=(7.2, 3.4))
    axes = figure.subplots()
    plots.curves(axes, select(run.metrics, "range_share"), "block", _RANGES)
    style.count_axis(axes, "Block k")
    _shares_on(axes, "Share of the gain")
    axes.set_title(f"Ranges of blocks from {style.model_name(run)}")
    style.legend_beside(axes)
    caption = (
        "The base takes the tuned weights of a range of blocks, and keeps its own embedding and "
        "unembedding."
    )
    return Picture("ranges", caption, figure)


def _sets(run: StoredRun) -> Picture:
    figure = Figure(figsize=(7.2, 3.4))
    axes = figure.subplots()
    rows = select(run.metrics, "set_share")
    plots.curves(axes, rows, "size", _SETS)
    sizes = sorted(rows["size"].unique())
    axes.set_xscale("log")
    axes.set_xticks(sizes, list(map(str, sizes)))
    axes.minorticks_off()
    _shares_on(axes, "Share of the gain")
    axes.set(title="Sets of parts", xlabel="Parts grafted together")
    style.legend_beside(axes)
    caption = "The parts were ranked on half of the problems, and are scored on the rest."
    return Picture("sets", caption, figure)


def _probes(run: StoredRun) -> Picture:
    variables = variables_of(run)[:_MOST_VARIABLES]
    columns = min(len(variables), 3 if len(variables) > 4 else 2)
    height = 3.0 if len(variables) == 1 else 2.2 * math.ceil(len(variables) / columns)
    figure = Figure(figsize=(7.6, 0.8 + height))
    panels = style.add_panels(figure, len(variables), columns)
    for axes, variable in zip(panels, variables, strict=True):
        plot_series(axes, select(run.metrics, "probe_accuracy", variable=variable), _PROBES)
        operands = best_probe(run, variable, OPERANDS)
        plots.level(axes, operands, "Operands only", color=style.GREEN, linestyle="--")
        style.share_axis(axes, "Accuracy, held out")
        axes.set(title=f"Probes for {style.shorten(variable, 20)}", xlabel="Layer")
    style.legend_below(figure, 3)
    caption = (
        "Probes in both models, on the same problems. A probe that also works on the other model "
        "reads a code that training left in place."
    )
    return Picture("probes", caption, figure)


def _epochs(run: StoredRun) -> Picture:
    has_weights = len(select(run.metrics, "epoch_weight_change")) > 0
    figure = Figure(figsize=(7.6, 5.6 if has_weights else 3.6))
    panels = style.add_panels(figure, 3 if has_weights else 2, 2)
    gain, accuracy = panels[:2]

    _by_epoch(gain, select(run.metrics, "epoch_gain"), "The whole model", 0)
    _by_epoch(gain, select(run.metrics, "epoch_set_gain"), "The final best set of parts", 1)
    gain.set(title="The gain", ylabel="Nats")

    _by_epoch(accuracy, select(run.metrics, "epoch_accuracy"), "Right answers", 6)
    for index, variable in enumerate(variables_of(run)[:4], start=2):
        rows = select(run.metrics, "epoch_probe_accuracy", variable=variable)
        _by_epoch(accuracy, rows, f"Probe for {style.shorten(variable, 24)}", index)
    style.share_axis(accuracy, "Accuracy")
    accuracy.set_title("Answers and probes" if variables_of(run) else "Answers")

    if has_weights:
        _by_epoch(panels[2], select(run.metrics, "epoch_weight_change"), "The whole model", 0)
        _shares_on(panels[2], "‖tuned − base‖ / ‖base‖")
        panels[2].set_title("How far the weights moved")
    style.legend_below(figure, 3)
    return Picture("epochs", "Each kept epoch beside the base, on the same problems.", figure)


def _by_epoch(axes: Axes, rows: pd.DataFrame, label: str, index: int) -> None:
    if len(rows):
        colour, marker = style.look(index)
        plots.band(axes, rows.epoch, rows, colour, label=label, marker=marker)
        style.count_axis(axes, "Epoch")


def _shares_on(axes: Axes, label: str) -> None:
    axes.axhline(0, color=style.BLACK, linewidth=0.6)
    axes.set_ylabel(label)
    axes.yaxis.set_major_formatter(percent_tick)
