"""The figures of a circuit."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter

from arithlens.report import plots, style
from arithlens.report.style import Look
from arithlens.report.summary import Picture, select, visible
from arithlens.runs.stored import StoredRun, saved_arrays
from arithlens.studies.circuit.shown import NAMES, Circuit, circuits_of, site_name

_MOST_NAMED, _MOST_TOKENS = 20, 40
_SETS = {
    "top": Look("The top sites", style.BLUE, "o", linewidth=2.2),
    "random": Look("Random sites", style.GREY, "s", "--"),
}
_BRACES = "A token in braces differs from prompt to prompt."


def draw(run: StoredRun) -> Iterator[Picture]:
    for circuit in circuits_of(run):
        for picture in _pictures(circuit):
            if circuit.name:
                picture.figure.suptitle(f"The {circuit.name}")
            yield replace(picture, name=picture.name + circuit.suffix)


def _pictures(circuit: Circuit) -> Iterator[Picture]:
    effects = circuit.effects
    by_component = dict(iter(effects.groupby("component")))
    if "head" in by_component:
        yield _heads(circuit, by_component["head"])
    if "position" in effects:
        yield from (_by_token(circuit, name, rows) for name, rows in by_component.items())
    elif whole := {
        name: by_component[name] for name in ("mlp", "attn", "resid") if name in by_component
    }:
        yield _blocks(circuit, whole)
    if "neuron" in by_component:
        yield _neurons(circuit, by_component["neuron"][:_MOST_NAMED])
    if patterns := saved_arrays(circuit.run, "patterns"):
        yield _patterns(
            circuit, *(patterns[name + circuit.suffix] for name in ("heads", "attention"))
        )
    if circuit.has_shares and len(kept := select(circuit.metrics, "faithfulness")):
        yield _faithfulness(circuit, kept)


def _label(circuit: Circuit) -> str:
    return "Share of the gap" if circuit.has_shares else "Change in the readout"


def _depth(component: str) -> str:
    """The stream lies between blocks, and is counted in layers."""
    return "Layer" if component == "resid" else "Block"


def _numbers(circuit: Circuit) -> PercentFormatter | ScalarFormatter:
    return PercentFormatter(1) if circuit.has_shares else ScalarFormatter()


def _meaning(circuit: Circuit) -> str:
    return " Red moves the output towards the source's." if circuit.has_shares else ""


def _heads(circuit: Circuit, rows: pd.DataFrame) -> Picture:
    largest = rows.drop_duplicates(["block", "index"])
    figure = Figure(figsize=(7.2, 4.4))
    axes = figure.subplots()
    image = plots.signed_map(axes, largest.pivot_table("value", "index", "block"), origin="lower")
    figure.colorbar(image, label=_label(circuit), format=_numbers(circuit))
    style.count_axis(axes, "Block")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title=f"Heads of {style.model_name(circuit.run)}", ylabel="Head")
    where = ", at the token where that matters most" * ("position" in rows)
    return Picture("heads", f"Each cell replaces one head{where}.{_meaning(circuit)}", figure)


def _blocks(circuit: Circuit, by_component: dict[str, pd.DataFrame]) -> Picture:
    figure = Figure(figsize=(7.2, 0.6 + 2.2 * len(by_component)))
    panels = figure.subplots(len(by_component), squeeze=False)[:, 0]
    titles = {
        "mlp": "MLPs",
        "attn": "Attention, all heads at once",
        "resid": "The residual stream",
    }
    for axes, (component, rows) in zip(panels, by_component.items(), strict=True):
        plots.columns(axes, rows.block, rows)
        style.count_axis(axes, _depth(component))
        axes.set(title=titles[component], ylabel=_label(circuit))
        axes.yaxis.set_major_formatter(_numbers(circuit))
    caption = "Each bar replaces that part at one depth. Lines are 95% intervals over pairs."
    return Picture("blocks", caption, figure)


def _by_token(circuit: Circuit, component: str, rows: pd.DataFrame) -> Picture:
    figure = Figure(figsize=(7.2, 4.8))
    axes = figure.subplots()
    if component == "head":
        rows = rows.assign(name=rows.block.astype(str) + "." + rows["index"].astype(str))
        top = rows.drop_duplicates("name")[:_MOST_NAMED].sort_values(["block", "index"]).name
        grid = rows.pivot_table("value", "name", "position").loc[top]
        axes.set_yticks(range(len(grid)), grid.index)
    else:
        grid = rows.pivot_table("value", "block", "position")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    tokens = [circuit.tokens[position] for position in grid.columns]
    image = plots.signed_map(axes, grid.set_axis([*map(visible, tokens)], axis=1), origin="lower")
    figure.colorbar(image, label=_label(circuit), format=_numbers(circuit))
    _name_tokens(axes, "x", tokens)
    axes.set(title=f"Each token's {NAMES[component]}", xlabel="Token")
    axes.set_ylabel("The top heads" if component == "head" else _depth(component))
    caption = (
        f"Each cell replaces one {NAMES[component]} at one token.{_meaning(circuit)} {_BRACES}"
    )
    return Picture(f"{component}-by-token", caption, figure)


def _name_tokens(axes: Axes, axis: str, labels: list[str]) -> None:
    shown = range(len(labels) - 1, -1, -max(1, -(-len(labels) // _MOST_TOKENS)))
    names = [style.shorten(visible(labels[index]), 12) for index in shown]
    turn = 90 if axis == "x" else 0
    getattr(axes, f"set_{axis}ticks")(shown, names, rotation=turn, family="monospace", size=7)


def _neurons(circuit: Circuit, rows: pd.DataFrame) -> Picture:
    figure = Figure(figsize=(7.2, 1.2 + 0.2 * len(rows)))
    axes = figure.subplots()
    plots.dots(axes, range(len(rows)), rows, style.BLUE)
    axes.axvline(0, color=style.BLACK, linewidth=0.6)
    style.named_rows(axes, [site_name(row) for _, row in rows.iterrows()])
    axes.set(title="The top neurons", xlabel=_label(circuit))
    axes.xaxis.set_major_formatter(_numbers(circuit))
    caption = "Exact effects where they were measured, or else estimates, with 95% intervals."
    return Picture("neurons", caption, figure)


def _patterns(circuit: Circuit, heads: np.ndarray, attention: np.ndarray) -> Picture:
    queries = circuit.tokens[-attention.shape[1] :]
    earlier = attention.shape[2] - len(queries)
    keys = ["earlier"] * bool(earlier) + queries
    if earlier:
        attention = np.dstack([attention[..., :earlier].sum(-1), attention[..., earlier:]])
    lines = -(-len(heads) // 2)
    figure = Figure(figsize=(7.6, 3.9 * lines))
    panels = [figure.add_subplot(lines, 2, place + 1) for place in range(len(heads))]
    for axes, (block, index), pattern in zip(panels, heads, attention, strict=True):
        grid = pd.DataFrame(pattern, [*map(visible, queries)], [*map(visible, keys)])
        image = plots.heatmap(axes, grid, 0, 1, "Blues")
        _name_tokens(axes, "x", keys)
        _name_tokens(axes, "y", queries)
        axes.set(title=f"Head {block}.{index}", xlabel="Token attended to")
        axes.set_ylabel("Attending token")
    figure.colorbar(image, ax=panels, label="Attention", shrink=0.6)
    caption = (
        f"Where the top heads look, averaged over the bases of the commonest length. {_BRACES}"
    )
    return Picture("patterns", caption, figure)


def _faithfulness(circuit: Circuit, rows: pd.DataFrame) -> Picture:
    figure = Figure(figsize=(7.2, 3.4))
    axes = figure.subplots()
    plots.curves(axes, rows, "size", _SETS)
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    sizes = sorted(rows["size"].unique())
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(title="Faithfulness", xlabel="Sites kept", ylabel="Share of the gap that remains")
    style.legend_beside(axes)
    caption = (
        "A set of sites keeps the base's activations, and all others take the source's. The sites "
        "were ranked on half of the pairs and are scored on the rest. Bands are 95% intervals."
    )
    return Picture("faithfulness", caption, figure)
