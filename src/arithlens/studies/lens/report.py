"""The logit lens: its reading, tables and figure."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from arithlens.datasets.subtraction import A_LARGER, A_SMALLER, CASES
from arithlens.report import plots, style
from arithlens.report.caveats import rounding_caveat
from arithlens.report.layers import (
    last_layer,
    plot_series,
    probe_curves,
    series_table,
    skipped_controls,
)
from arithlens.report.style import Look
from arithlens.report.summary import (
    Named,
    Picture,
    Report,
    Summary,
    Table,
    decimal,
    one,
    percent,
    select,
)
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.subtraction.report import (
    SIGN_CONTROLS,
    SIGN_LOOKS,
    decodable,
    on_one_form,
    prompt_caveats,
    shots_in_title,
)

_SERIES = {
    "model": Look("a − b", style.BLUE, "o"),
    "transfer": Look("−b + a", style.RED, "^"),
    "random_weights": Look("Random weights", style.ORANGE, "s"),
}
_NEARLY = 0.9
_CASES = {A_SMALLER: Look("a < b", style.BLUE, "o"), A_LARGER: Look("a > b", style.SKY, "v")}

# An output that is only noise can be this far from an AUROC of a half.
_SLIGHT = 0.1


def summarise(run: StoredRun) -> Summary:
    last = last_layer(run.metrics)
    ranking = one(last, "lens_auroc", series="model")
    wins = one(last, "minus_wins", series="model", case=A_SMALLER)
    spurious = one(last, "minus_wins", series="model", case=A_LARGER)
    opening = [
        f"The model's own output {_verdict(ranking)} (AUROC {decimal(ranking)}){_doubt(last)}.",
        *_emergence(run),
        f"A minus is its top token in {percent(wins)} of prompts with a < b, and in "
        f"{percent(spurious)} of the others.",
    ]
    model = run.info["settings"]["model"]
    return Summary(
        title=f"The minus through the output head of {model}{shots_in_title(run)}",
        findings=[*opening, decodable(run, last)],
        tables=list(_tables(last)),
        caveats=list(_caveats(run, last)),
        headline=" ".join(opening),
    )


def _verdict(ranking: Any) -> str:
    if ranking.low > 0.5 + _SLIGHT:
        return "favours the minus more when a < b"
    if ranking.high < 0.5 - _SLIGHT:
        return "favours the minus less when a < b, which is the wrong way round"
    if ranking.low > 0.5 or ranking.high < 0.5:
        way = "right" if ranking.low > 0.5 else "wrong"
        return f"leans the {way} way on the sign, but perhaps no more than an accident would"
    return "does not clearly tell a < b from a > b"


def _doubt(last: pd.DataFrame) -> str:
    """Why a lead might not be about the sign, if a control gives a reason."""
    ranking = one(last, "lens_auroc", series="model")
    transfer = one(last, "lens_auroc", series="transfer")
    untrained = one(last, "lens_auroc", series="random_weights")
    if not ranking.low > 0.5 + _SLIGHT:
        return ""
    if transfer is not None and not transfer.low > 0.5:
        return f", but not clearly so for the same problems as −b + a ({transfer.value:.2f})"
    # Random weights lean either way, so it is the size of their lead that counts.
    if untrained is not None and ranking.low - 0.5 <= abs(untrained.value - 0.5):
        return f", but random weights lean about as far ({untrained.value:.2f})"
    return ", as it should"


def _emergence(run: StoredRun) -> Iterator[str]:
    """From which layer on it stays clearly above chance, and stays near its final strength."""
    rows = select(run.metrics, "lens_auroc", series="model").sort_values("layer")
    if not rows.low.iloc[-1] > 0.5:
        return
    lead = rows.value - 0.5
    begins = _holds_from(rows.layer, rows.low > 0.5)
    settles = _holds_from(rows.layer, lead >= _NEARLY * lead.iloc[-1])
    text = f"That lead holds from layer {begins} of {rows.layer.max()} on"
    if settles > begins:
        text += f", and is near its final strength from layer {settles}"
    yield f"{text}."


def _holds_from(layers: pd.Series, holds: pd.Series) -> int:
    """The first layer from which a condition holds all the way to the last."""
    holds_to_the_end = holds[::-1].cummin()[::-1]
    return layers[holds_to_the_end].min()


def _tables(last: pd.DataFrame) -> Iterator[Table]:
    rows = []
    for series, look in _SERIES.items():
        if len(select(last, "lens_auroc", series=series)):
            margins = [decimal(one(last, "margin", series=series, case=case)) for case in CASES]
            rows.append([look.label, decimal(one(last, "lens_auroc", series=series)), *margins])
    header = ["Series", "AUROC", "Margin, a < b", "Margin, a > b"]
    yield Table("The lens at the final layer (margins in nats)", header, rows)
    yield series_table(last, SIGN_LOOKS)
    by_template = select(last, "template_auroc", series="model")
    if len(by_template) > 1:
        rows = [[row.template, decimal(row)] for row in by_template.itertuples()]
        yield Table("The same AUROC within each template", ["Template", "AUROC"], rows)


def _caveats(run: StoredRun, last: pd.DataFrame) -> Iterator[str]:
    yield from _other_form(last)
    yield from prompt_caveats(run)
    yield from skipped_controls(run)
    negative = one(last, "margin", series="model", case=A_SMALLER)
    positive = one(last, "margin", series="model", case=A_LARGER)
    difference = negative.value - positive.value
    yield from rounding_caveat(run, {"the final margin's difference between the cases": difference})
    yield "The head was trained on the last layer only, so it may misread earlier ones."


def _other_form(last: pd.DataFrame) -> Iterator[str]:
    ranking = one(last, "lens_auroc", series="model")
    transfer = one(last, "lens_auroc", series="transfer")
    if transfer is None or not ranking.low > 0.5 or transfer.high >= ranking.low:
        return
    if transfer.low > 0.5:
        change = "weakens"
    elif transfer.high < 0.5:
        change = "is reversed"
    else:
        change = "collapses"
    yield (
        f"With the same problems written as −b + a, the lead {change}: AUROC {decimal(transfer)}. "
        "The output may follow the order of the operands, and not the sign."
    )


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics = run.metrics
    figure = Figure(figsize=(7.2, 7.6))
    margin, ranking, probe = figure.subplots(3, sharex=True)
    margin.set_title(f"The minus in {style.model_name(run)}{shots_in_title(run)}")
    plots.curves(margin, select(metrics, "margin", series="model"), "layer", _CASES, by="case")
    margin.axhline(0, color=style.GREY, linewidth=0.8)
    margin.set_ylabel("Minus margin (nats)")
    plots.curves(ranking, select(metrics, "lens_auroc"), "layer", _SERIES)
    ranking.axhline(0.5, color=style.GREY, linewidth=0.8)
    ranking.set(ylabel="AUROC of that margin", ylim=(-0.02, 1.02))
    plot_series(probe, select(on_one_form(metrics), "accuracy"), SIGN_LOOKS)
    style.share_axis(probe, "Probe accuracy, held out")
    for axes in (margin, ranking, probe):
        style.legend_beside(axes)
    yield Picture(
        "lens",
        "Top: log P(negative answer) − log P(any other), reading each layer through the model's "
        "final norm and head. Middle: how well that margin ranks a < b above a > b. Bottom: a "
        "probe fitted at the same token, with its controls. Grey lines mark even odds and chance.",
        figure,
    )


def curves(run: StoredRun) -> Named:
    yield from probe_curves(on_one_form(run.metrics), SIGN_LOOKS)
    yield "Lens: AUROC", select(run.metrics, "lens_auroc", series="model")


REPORT = Report(
    summarise,
    draw,
    curves=curves,
    controls=SIGN_CONTROLS,
    question="When a model is asked a − b, at which layer does its output begin to favour a minus "
    "for a < b?",
)
