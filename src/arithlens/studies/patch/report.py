"""Activation patching: its reading, tables and maps."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.caveats import rounding_caveat
from arithlens.report.summary import (
    Named,
    Picture,
    Report,
    Summary,
    Table,
    decimal,
    one,
    select,
    visible,
)
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.subtraction.report import prompt_caveats, shots_in_title

_SOURCES = {"swapped": "Source (b, a)", "same_sign": "Control: a source of the same sign"}
_MOST_SIDE_BY_SIDE, _MOST_LABELS = 18, 75


def summarise(run: StoredRun) -> Summary:
    findings, tables, effects = [], [], {}
    for template, labels in run.info["tokens"].items():
        metrics = run.metrics[run.metrics.template == template]
        gap = one(metrics, "margin_gap", series="swapped")
        name = style.shorten(template, 30)
        text = (
            f"Template {name}: swapping the operands in the text moves the "
            f"minus margin by {decimal(gap)} nats towards the swapped sign."
        )
        if gap.high < 0:
            text += " That is the wrong way round: the output leans against the true sign."
        elif gap.low <= 0:
            text += " So the output does not clearly follow the sign, and there is little to trace."
        elif (arrival := _arrival(metrics, gap.value)) is not None:
            text += (
                f" At layer {arrival.layer} the last token carries {arrival.value / gap.value:.0%} "
                "of that, and at no earlier layer as much as half."
            )
        findings.append(text)
        changes = select(metrics, "margin_change", series="swapped")
        effects[f"the swap in template {name}"] = gap.value
        effects[f"the largest patch in template {name}"] = changes.value.abs().max()
        rows = []
        for token, cells in changes.groupby("token"):
            top = cells.loc[cells.value.abs().idxmax()]
            control = {"series": "same_sign", "layer": top.layer, "token": token}
            rows.append(
                [_named(labels, token), str(top.layer), decimal(top)]
                + [
                    decimal(one(metrics, m, **control))
                    for m in ("margin_change", "absolute_change")
                ]
            )
        header = ["Token", "Layer", "Change", "Control", "Control, absolute"]
        title = f"Each token's largest change in template {name} (nats; n = {gap.n})"
        tables.append(Table(title, header, rows))
    caveats = [
        *prompt_caveats(run),
        *rounding_caveat(run, effects),
        "The table's layers were picked on these prompts, which flatters them.",
    ]
    findings.append(
        "The control's source has the same sign. Its absolute change is what any patch does there."
    )
    asked = f"{run.info['pairs']} pairs{shots_in_title(run)}"
    title = f"Patching the sign in {run.info['settings']['model']} ({asked})"
    return Summary(title, findings, tables, caveats)


def _arrival(metrics: pd.DataFrame, gap: float) -> Any:
    last = select(metrics, "margin_change", series="swapped", token=metrics.token.max())
    reached = last[last.value >= gap / 2].sort_values("layer")
    return reached.iloc[0] if len(reached) else None


def _named(labels: list[str], token: int) -> str:
    """An operand's tokens are numbered, if it has several."""
    label = labels[token]
    is_part = label in ("{a}", "{b}") and labels.count(label) > 1
    return f"{label}{labels[: token + 1].count(label)}" if is_part else visible(label)


def draw(run: StoredRun) -> Iterator[Picture]:
    for index, (template, labels) in enumerate(run.info["tokens"].items(), start=1):
        changes = select(run.metrics, "margin_change", template=template)
        reach = changes.value.abs().max() or 1
        count = changes.token.nunique()
        stacked = count > _MOST_SIDE_BY_SIDE
        figure = Figure(figsize=(max(7.2, min(14, 2 + 0.16 * count)), 7 if stacked else 4.6))
        model = style.model_name(run) + shots_in_title(run)
        figure.suptitle(f"Patching {model}, template {style.shorten(visible(template), 20)}")
        panels = figure.subplots(*((2, 1) if stacked else (1, 2)), sharey=True)
        for axes, (series, title) in zip(panels, _SOURCES.items(), strict=True):
            grid = changes[changes.series == series].pivot_table("value", "layer", "token")
            names = [style.shorten(_named(labels, token), 12) for token in grid.columns]
            grid = grid.set_axis(names, axis=1)
            image = plots.heatmap(axes, grid, -reach, reach, "RdBu_r", origin="lower")
            crowded = count * (1 + max(map(len, names))) > 36
            shown = range(0, count, -(-count // _MOST_LABELS))
            axes.set_xticks(shown, names[:: shown.step], rotation=90 * crowded, family="monospace")
            ticks = range(0, len(grid), -(-len(grid) // 11))
            axes.set_yticks(ticks, map(str, grid.index[ticks]))
            axes.set(title=title, xlabel="Patched token", ylabel="Patched layer")
        figure.colorbar(image, ax=panels, label="Margin change towards the other sign (nats)")
        yield Picture(
            f"map-{index}",
            "Each cell replaces one residual vector by the source's. Red moves the output towards "
            "the sign that the prompt does not have. Tokens before the first operand are the same "
            "in every prompt, and are left out. {a} and {b} are the operands' tokens.",
            figure,
        )


def curves(run: StoredRun) -> Named:
    cells = select(run.metrics, "margin_change", template=run.metrics.template.iloc[0])
    last = cells[cells.token == cells.token.max()]
    # Comparisons store these names, so the released "donor" stays.
    for series, name in (("swapped", "Last token patched"), ("same_sign", "Same-sign donor")):
        yield f"{name}: nats", last[last.series == series]


REPORT = Report(
    summarise,
    draw,
    curves=curves,
    controls=("Same-sign",),
    question="The model is asked a − b, which is negative when a < b. Which tokens and layers "
    "carry that sign to its output?",
)
