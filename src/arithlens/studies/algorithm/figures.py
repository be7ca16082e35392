"""The figures of an algorithm: its graph, the interchanges beside their controls, and maps.

Each `Picture` is saved as figures/NAME.png and .pdf. The graph, `steps`, is the main one.
"""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from arithlens.files import Record
from arithlens.report import plots, style
from arithlens.report.graph import Node, graph
from arithlens.report.heat_map import Scale, heat_map
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.algorithm.lookup import (
    SERIES,
    algorithms_of,
    criterion_of,
    distinct,
    interchange_row,
    name_in_formulas,
    probe_row,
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
_MAPS_ACROSS = 4


def draw(run: StoredRun) -> Iterator[Picture]:
    for index, algorithm in enumerate(algorithms_of(run)):
        yield _graph(run, algorithm, f"steps-{index + 1}" if index else "steps")
    names = [step["name"] for step in distinct(run.info["steps"])]
    tested = [name for name in names if interchange_row(run, name) is not None]
    if tested:
        if criterion_of(run).is_whole_answer:
            yield _subspaces(run, tested)
        else:
            yield _first_tokens(run, tested)
        yield _controls(run, tested)
    yield _held(run, names)


def _graph(run: StoredRun, algorithm: Record, file_name: str) -> Picture:
    steps = {name_in_formulas(step): step for step in algorithm["steps"]}
    nodes = {}
    for name, step in steps.items():
        tests = f"held: {step['held']['verdict']}; needed: {step['needed']['verdict']}"
        nodes[name] = Node(
            _title(step),
            [tests.replace(NOT_TESTABLE, "?"), _where_found(run, step)],
            _COLOURS[step["used"]["verdict"]],
            [parent for parent in step["reads"] if parent in steps],
        )
    parents = [parent for parent in algorithm["reads"] if parent in steps]
    figure = graph(nodes | {"answer": Node("answer", [], "white", parents)})
    label = style.shorten(algorithm["name"] or "the algorithm", 24)
    figure.suptitle(f"The steps of {label} in {style.model_name(run)}")
    words = _WORDS if criterion_of(run).is_whole_answer else _FIRST_TOKEN_WORDS
    keys = [
        Patch(facecolor=colour, edgecolor=style.GREY, label=words[verdict])
        for verdict, colour in _COLOURS.items()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    caption = (
        "The algorithm, with an arrow from each step to those that it feeds. A box gives the "
        f"step's {criterion_of(run).score_name.lower()} and where it was found, or else where it "
        "is held."
    )
    return Picture(file_name, caption, figure)


def _title(step: Record) -> str:
    """Return the step's name, with its formula if both fit in a box."""
    name = name_in_formulas(step)
    whole = f"{name} = {step['formula'].replace(' ', '')}"
    return whole if len(whole) <= 24 and name.isidentifier() else style.shorten(name, 24)


def _where_found(run: StoredRun, step: Record) -> str:
    """Say where the step is used, or else where it is held, if it is either."""
    if step["used"]["verdict"] in (YES, PARTLY):
        row = interchange_row(run, step["name"])
        tokens = len(subspace_ranks(run, step["name"]))
        where = site_name(run, row) if tokens == 1 else f"layer {row.layer}, at {tokens} tokens"
        return style.shorten(f"{row.value:.0%} in {where}", 34)
    if step["held"]["verdict"] == YES:
        return style.shorten(f"held in {site_name(run, probe_row(run, step['name']))}", 34)
    return ""


def _subspaces(run: StoredRun, names: list[str]) -> Picture:
    scores = select(run.metrics, "interchange_accuracy", series="learned")
    by_layer = scores.pivot_table("value", "variable", "layer").reindex(names)
    by_layer = by_layer.rename_axis(index="Step", columns="Layer")
    ranks = pd.DataFrame([subspace_ranks(run, name) for name in names], names, dtype=float)
    positions = range(ranks.columns.min(), ranks.columns.max() + 1)
    ranks = _by_token(run, ranks, positions).rename_axis(index="Step")

    figure = Figure(figsize=(7.2, 1.7 + 0.26 * len(names)))
    left, right = figure.subplots(1, 2, sharey=True)
    heat_map({left: by_layer}, Scale.share("Interchange accuracy"), values_as="{:.0f}%")
    left.set_title("At each layer")
    heat_map({right: ranks}, Scale("Directions", 0, ranks.max(axis=None)), values_as="{:.0f}")
    right.set_title("At the chosen layer")
    caption = (
        "Where each step is used. Left: how often the whole answer follows the algorithm, when the "
        "subspaces learnt at that layer are taken from the source. Right: the tokens that the "
        "chosen layer needs, with the number of directions at each."
    )
    return Picture("used", caption, figure)


def _first_tokens(run: StoredRun, names: list[str]) -> Picture:
    maps = []
    for name in names:
        place = interchange_row(run, name).place
        rows = select(
            run.metrics, "interchange_accuracy", variable=name, series="learned", place=place
        )
        maps.append((f"{style.shorten(name, 18)}, token {place}", rows))
    caption = (
        "A cell is how often one token of the answer follows the algorithm, when a subspace learnt "
        "at that layer and token is taken from the source. The title says which token of the "
        "answer is scored. White cells were not searched."
    )
    return Picture("used", caption, _maps(run, maps, criterion_of(run).score_name))


def _controls(run: StoredRun, names: list[str]) -> Picture:
    figure = Figure(figsize=(7.2, 1.3 + 0.42 * len(names)))
    axes = figure.subplots()
    for index, (series, label) in enumerate(SERIES.items()):
        rows = pd.DataFrame([interchange_row(run, name, series) for name in names])
        # The series of one step lie a little apart, about its row.
        offset = 0.15 * (index - len(SERIES) // 2)
        places = [row + offset for row in range(len(names))]
        plots.dots(axes, places, rows, *style.look(index), label=label)
    style.category_axes(
        axes, [style.shorten(name, 24) for name in names], criterion_of(run).score_name
    )
    style.legend_below(figure, 3)
    caption = "Each step's best subspace beside its controls, on test pairs, with 95% intervals."
    return Picture("controls", caption, figure)


def _held(run: StoredRun, names: list[str]) -> Picture:
    maps = []
    for name in names:
        best = probe_row(run, name)
        if best is not None:
            rows = select(run.metrics, "probe_accuracy", variable=name, digit=best.digit)
            maps.append((f"{style.shorten(name, 18)}, {best.digit}", rows))
    caption = (
        "Where each step is held: how often a probe reads its lowest digit on test problems. Read "
        "it beside the controls in the table."
    )
    return Picture("held", caption, _maps(run, maps, "Probe accuracy"))


def _maps(run: StoredRun, maps: list[tuple[str, pd.DataFrame]], measure: str) -> Figure:
    """Draw a heat map by layer and token for each title and its rows, all over the same cells."""
    all_rows = pd.concat([rows for _, rows in maps])
    layers = sorted(all_rows.layer.unique())
    positions = range(all_rows.position.min(), all_rows.position.max() + 1)

    across = min(_MAPS_ACROSS, len(maps))
    down = math.ceil(len(maps) / across)
    map_height = 1.6 + 0.14 * min(len(layers), 10)
    figure = Figure(figsize=(max(4.5, 1.2 + 2.1 * across), 0.2 + down * map_height))
    tables = {}
    for axes, (title, rows) in zip(style.add_panels(figure, len(maps), across), maps, strict=True):
        table = rows.pivot_table("value", "layer", "position").reindex(layers)
        tables[axes] = _by_token(run, table, positions).rename_axis(index="Layer")
        axes.set_title(title, size=8)
    heat_map(tables, Scale.share(measure))
    return figure


def _by_token(run: StoredRun, table: pd.DataFrame, positions: range) -> pd.DataFrame:
    """Return `table` with a column for each of `positions`, named by its token."""
    tokens = pd.Index([token_name(run, position) for position in positions], name="Token")
    return table.reindex(columns=positions).set_axis(tokens, axis="columns")
