"""Activation patching: its reading, tables and maps."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from arithlens.report import style
from arithlens.report.caveats import rounding_caveat
from arithlens.report.heat_map import Scale, heat_map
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
_MOST_TOKENS_SIDE_BY_SIDE = 18


def summarise(run: StoredRun) -> Summary:
    findings = []
    tables = []
    effects = {}
    for template, labels in run.info["tokens"].items():
        metrics = run.metrics[run.metrics.template == template]
        name = style.shorten(template, 30)
        gap = one(metrics, "margin_gap", series="swapped")
        changes = select(metrics, "margin_change", series="swapped")
        findings.append(_finding(metrics, name, gap))
        tables.append(_largest_changes(metrics, name, labels, gap.n))
        effects[f"the swap in template {name}"] = gap.value
        effects[f"the largest patch in template {name}"] = changes.value.abs().max()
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


def _finding(metrics: pd.DataFrame, template: str, gap: Any) -> str:
    text = (
        f"Template {template}: swapping the operands in the text moves the "
        f"minus margin by {decimal(gap)} nats towards the swapped sign."
    )
    if gap.high < 0:
        return f"{text} That is the wrong way round: the output leans against the true sign."
    if gap.low <= 0:
        return (
            f"{text} So the output does not clearly follow the sign, and there is little to trace."
        )
    arrival = _arrival(metrics, gap.value)
    if arrival is None:
        return text
    return (
        f"{text} At layer {arrival.layer} the last token carries {arrival.value / gap.value:.0%} "
        "of that, and at no earlier layer as much as half."
    )


def _arrival(metrics: pd.DataFrame, gap: float) -> Any:
    """Return the row of the first layer at which the last token carries half the gap, or None."""
    last = select(metrics, "margin_change", series="swapped", token=metrics.token.max())
    reached = last[last.value >= gap / 2].sort_values("layer")
    return reached.iloc[0] if len(reached) else None


def _largest_changes(metrics: pd.DataFrame, template: str, labels: list[str], pairs: int) -> Table:
    rows = []
    for token, cells in select(metrics, "margin_change", series="swapped").groupby("token"):
        top = cells.loc[cells.value.abs().idxmax()]
        same_cell = {"series": "same_sign", "layer": top.layer, "token": token}
        control = one(metrics, "margin_change", **same_cell)
        absolute = one(metrics, "absolute_change", **same_cell)
        name = _token_name(labels, token)
        rows.append([name, str(top.layer), decimal(top), decimal(control), decimal(absolute)])
    header = ["Token", "Layer", "Change", "Control", "Control, absolute"]
    title = f"Each token's largest change in template {template} (nats; n = {pairs})"
    return Table(title, header, rows)


def _token_name(labels: list[str], token: int) -> str:
    """Name a token. An operand's tokens are numbered, if it has several."""
    label = labels[token]
    if label in ("{a}", "{b}") and labels.count(label) > 1:
        number = labels[: token + 1].count(label)
        return f"{label}{number}"
    return visible(label)


def draw(run: StoredRun) -> Iterator[Picture]:
    caption = (
        "Each cell replaces one residual vector by the source's. Red moves the output towards "
        "the sign that the prompt does not have. Tokens before the first operand are the same "
        "in every prompt, and are left out. {a} and {b} are the operands' tokens."
    )
    for index, (template, labels) in enumerate(run.info["tokens"].items(), start=1):
        yield Picture(f"map-{index}", caption, _maps(run, template, labels))


def _maps(run: StoredRun, template: str, labels: list[str]) -> Figure:
    """Draw the change by layer and token, for the swapped source and for the control."""
    changes = select(run.metrics, "margin_change", template=template)
    token_count = changes.token.nunique()
    if token_count > _MOST_TOKENS_SIDE_BY_SIDE:
        figure = Figure(figsize=(max(7.2, min(14, 2 + 0.16 * token_count)), 7))
        panels = figure.subplots(2, 1, sharey=True)
    else:
        figure = Figure(figsize=(7.2, 4.6))
        panels = figure.subplots(1, 2, sharey=True)
    model = style.model_name(run) + shots_in_title(run)
    figure.suptitle(f"Patching {model}, template {style.shorten(visible(template), 20)}")

    tables = {}
    for axes, (series, title) in zip(panels, _SOURCES.items(), strict=True):
        table = changes[changes.series == series].pivot_table("value", "layer", "token")
        table.columns = [_token_name(labels, token) for token in table.columns]
        tables[axes] = table.rename_axis(index="Patched layer", columns="Patched token")
        axes.set_title(title)
    heat_map(tables, Scale.signed("Margin change towards the other sign (nats)", changes.value))
    return figure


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
