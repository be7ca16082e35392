"""The figures of an algorithm: its graph, the interchanges beside their controls, and maps."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from arithlens.files import Record
from arithlens.report import plots, style
from arithlens.report.graph import Node, graph
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.algorithm.lookup import (
    SERIES,
    algorithms_of,
    distinct,
    interchange,
    judges_whole_answers,
    own_name,
    probe,
    score_name,
    site_name,
    subspace_ranks,
    token_name,
)
from arithlens.studies.algorithm.verdicts import NO, NOT_TESTABLE, PARTLY, YES

_COLOURS = {YES: style.SKY, PARTLY: style.YELLOW, NO: "#D9D9D9", NOT_TESTABLE: "white"}
_WORDS = {
    YES: "Used",
    PARTLY: "Partly used",
    NO: "Not shown to be used",
    NOT_TESTABLE: "Not testable",
}
_FIRST_TOKEN_WORDS = _WORDS | {YES: "First token follows", PARTLY: "In part", NO: "Not shown"}
_COLUMNS, _MOST_TICKS = 4, 10


def draw(run: StoredRun) -> Iterator[Picture]:
    for index, algorithm in enumerate(algorithms_of(run)):
        yield _graph(run, algorithm, f"steps-{index + 1}" if index else "steps")
    names = [step["name"] for step in distinct(run.info["steps"])]
    if tested := [name for name in names if interchange(run, name) is not None]:
        yield _subspaces(run, tested) if judges_whole_answers(run) else _first_tokens(run, tested)
        yield _controls(run, tested)
    maps = {
        f"{style.shorten(name, 18)}, {row.digit}": select(
            run.metrics, "probe_accuracy", variable=name, digit=row.digit
        )
        for name in names
        if (row := probe(run, name)) is not None
    }
    caption = (
        "Where each step is held: how often a probe reads its lowest digit on test problems. Read "
        "it beside the controls in the table."
    )
    yield Picture("held", caption, _maps(run, maps, "Probe accuracy"))


def _subspaces(run: StoredRun, names: list[str]) -> Picture:
    labels = [style.shorten(name, 24) for name in names]
    scores = select(run.metrics, "interchange_accuracy", series="learned")
    by_layer = scores.pivot_table("value", "variable", "layer").reindex(names).astype(float)
    ranks = pd.DataFrame([subspace_ranks(run, name) for name in names], names, dtype=float)
    ranks = ranks.reindex(columns=range(ranks.columns.min(), ranks.columns.max() + 1))
    ranks = ranks.rename(columns=lambda position: token_name(run, position))

    figure = Figure(figsize=(7.2, 1.7 + 0.26 * len(names)))
    left, right = figure.subplots(1, 2, sharey=True)
    image = plots.heatmap(left, by_layer, 0, 1)
    figure.colorbar(image, label="Interchange accuracy", format=style.PERCENT)
    if by_layer.shape[1] <= _MOST_TICKS:
        plots.write_cells(left, by_layer, "{:.0%}", 0.5, size=6.5)
    shown = range(0, by_layer.shape[1], -(-by_layer.shape[1] // _MOST_TICKS))
    left.set_xticks(shown, [str(by_layer.columns[index]) for index in shown])
    left.set_yticks(range(len(names)), labels)
    left.set(title="At each layer", xlabel="Layer", ylabel="Step")
    most = ranks.max(axis=None)
    figure.colorbar(plots.heatmap(right, ranks, 0, most), label="Directions")
    plots.write_cells(right, ranks, "{:.0f}", most / 2, size=6.5)
    shown = range(ranks.shape[1] - 1, -1, -ranks.shape[1] // _MOST_TICKS)
    right.set_xticks(shown, [style.shorten(ranks.columns[i], 10) for i in shown], rotation=90)
    right.set(title="At the chosen layer", xlabel="Token")
    caption = (
        "Where each step is used. Left: how often the whole answer follows the algorithm, when the "
        "subspaces learnt at that layer are taken from the source. Right: the tokens that the "
        "chosen layer needs, with the number of directions at each."
    )
    return Picture("used", caption, figure)


def _first_tokens(run: StoredRun, names: list[str]) -> Picture:
    maps = {}
    for name in names:
        place = interchange(run, name).place
        maps[f"{style.shorten(name, 18)}, token {place}"] = select(
            run.metrics, "interchange_accuracy", variable=name, series="learned", place=place
        )
    caption = (
        "A cell is how often one token of the answer follows the algorithm, when a subspace learnt "
        "at that layer and token is taken from the source. The title says which token of the "
        "answer is scored. White cells were not searched."
    )
    return Picture("used", caption, _maps(run, maps, score_name(run)))


def _graph(run: StoredRun, algorithm: Record, file_name: str) -> Picture:
    steps = {own_name(step): step for step in algorithm["steps"]}
    nodes = {}
    for name, step in steps.items():
        tests = f"held: {step['held']['verdict']}; needed: {step['needed']['verdict']}"
        nodes[name] = Node(
            _title(step),
            [tests.replace(NOT_TESTABLE, "?"), _home(run, step)],
            _COLOURS[step["used"]["verdict"]],
            [parent for parent in step["reads"] if parent in steps],
        )
    parents = [parent for parent in algorithm["reads"] if parent in steps]
    figure = graph(nodes | {"answer": Node("answer", [], "white", parents)})
    label = style.shorten(algorithm["name"] or "the algorithm", 24)
    figure.suptitle(f"The steps of {label} in {style.model_name(run)}")
    words = _WORDS if judges_whole_answers(run) else _FIRST_TOKEN_WORDS
    keys = [Patch(fc=colour, ec=style.GREY, label=words[v]) for v, colour in _COLOURS.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    caption = (
        "The algorithm, with an arrow from each step to those that it feeds. A box gives the "
        f"step's {score_name(run).lower()} and where it was found, or else where it is held."
    )
    return Picture(file_name, caption, figure)


def _title(step: Record) -> str:
    name = own_name(step)
    whole = f"{name} = {step['formula'].replace(' ', '')}"
    return whole if len(whole) <= 24 and name.isidentifier() else style.shorten(name, 24)


def _home(run: StoredRun, step: Record) -> str:
    if step["used"]["verdict"] in (YES, PARTLY):
        row = interchange(run, step["name"])
        tokens = len(subspace_ranks(run, step["name"]))
        where = site_name(run, row) if tokens == 1 else f"layer {row.layer}, at {tokens} tokens"
        return style.shorten(f"{row.value:.0%} in {where}", 34)
    if step["held"]["verdict"] == YES:
        return style.shorten(f"held in {site_name(run, probe(run, step['name']))}", 34)
    return ""


def _maps(run: StoredRun, maps: dict[str, pd.DataFrame], label: str) -> Figure:
    every, columns = pd.concat(maps.values()), min(_COLUMNS, len(maps))
    layers = sorted(every.layer.unique())
    positions = range(every.position.min(), every.position.max() + 1)
    shown = range(len(positions) - 1, -1, -len(positions) // _MOST_TICKS)
    names = [style.shorten(token_name(run, positions[index]), 10) for index in shown]
    levels = range(0, len(layers), -(-len(layers) // _MOST_TICKS))
    lines = -(-len(maps) // columns)
    size = max(4.5, 1.2 + 2.1 * columns), 0.2 + lines * (1.6 + 0.14 * len(levels))
    figure = Figure(figsize=size)
    for place, (title, rows) in enumerate(maps.items()):
        axes = figure.add_subplot(lines, columns, place + 1)
        grid = rows.pivot_table("value", "layer", "position").reindex(layers, columns=positions)
        grid = grid.astype(float).rename(columns=lambda position: token_name(run, position))
        image = plots.heatmap(axes, grid, 0, 1, origin="lower")
        axes.set_xticks(shown, names, rotation=90, size=7)
        axes.set_yticks(levels, [layers[index] for index in levels], size=7)
        axes.set_title(title, size=8)
        axes.set(xlabel="Token", ylabel="Layer")
    figure.colorbar(
        image, ax=figure.axes, label=label, format=style.PERCENT, shrink=max(0.4, 1 / lines)
    )
    return figure


def _controls(run: StoredRun, names: list[str]) -> Picture:
    figure = Figure(figsize=(7.2, 1.3 + 0.42 * len(names)))
    axes = figure.subplots()
    for index, (series, label) in enumerate(SERIES.items()):
        rows = pd.DataFrame([interchange(run, name, series) for name in names])
        places = [row + 0.15 * (index - 2) for row in range(len(names))]
        plots.dots(axes, places, rows, *style.look(index), label=label)
    style.category_axes(axes, [style.shorten(name, 24) for name in names], score_name(run))
    style.legend_below(figure, 3)
    caption = "Each step's best subspace beside its controls, on test pairs, with 95% intervals."
    return Picture("controls", caption, figure)
