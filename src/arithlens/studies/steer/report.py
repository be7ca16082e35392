"""Steering: its reading, tables and dose-response curves."""

from collections.abc import Iterator
from typing import Any

from matplotlib.figure import Figure

from arithlens.datasets.subtraction import A_LARGER, A_SMALLER
from arithlens.report import plots, style
from arithlens.report.caveats import rounding_caveat
from arithlens.report.layers import LAYER_AXIS
from arithlens.report.style import Look
from arithlens.report.summary import (
    Named,
    Picture,
    Report,
    Summary,
    Table,
    one,
    percent,
    points,
    select,
    share,
)
from arithlens.runs.stored import StoredRun
from arithlens.stats.metrics import Conditions
from arithlens.studies.common.subtraction.report import prompt_caveats, shots_in_title
from arithlens.studies.steer.scores import SEARCH_DOSE

_CURVES = {
    "direction": Look("Sign direction", style.BLUE, "o", linewidth=2.2),
    "random": Look("Random directions", style.ORANGE, "s"),
    "bias": Look("Bias on the minus logit", style.GREEN, linestyle="--"),
}
_UNSTEERED: Conditions = {"series": "direction", "dose": 0}
_MOST_FLIPS = 0.5
_GATES = {
    "probe_gate": "Probe gate",
    "operands_gate": "Operands-only gate",
    "oracle_gate": "Oracle gate",
}
_PANELS = (
    ("minus_rate", A_SMALLER, "Minus when a < b (wanted)"),
    ("minus_rate", A_LARGER, "Minus when a > b (spurious)"),
    ("minus_rate", "a+b", "Minus on a + b (spurious)"),
    ("answer_accuracy", A_SMALLER, "Correct when a < b"),
    ("answer_accuracy", A_LARGER, "Correct when a > b"),
    ("magnitude_accuracy", "a-b", "Magnitude right on a − b"),
)


def summarise(run: StoredRun) -> Summary:
    info = run.info
    title = f"Steering the sign in {info['settings']['model']} at layer {info['layer']}"
    return Summary(
        title + shots_in_title(run),
        findings=[_flips(run), _repairs(run), _gate(run)],
        tables=[_signs_table(run), _answers_table(run)],
        caveats=list(_caveats(run)),
    )


def _arms(run: StoredRun) -> dict[str, Conditions]:
    """The interventions that the tables show: the conditions of each, by its label."""
    chosen = run.info["chosen_doses"]
    direction_dose = chosen["direction"] or run.info["flipping_dose"]
    arms = {"Unsteered": _UNSTEERED}
    for series, look in _CURVES.items():
        dose = chosen["bias"] if series == "bias" else direction_dose
        if dose:
            arms[f"{look.label}, {dose:+g}"] = {"series": series, "dose": dose}
    for series, label in _GATES.items():
        arms[label] = {"series": series}
    return arms


def _table(run: StoredRun, title: str, columns: dict[str, tuple[str, str]]) -> Table:
    """A row for each intervention. `columns` has each heading's metric and case."""
    rows = []
    for label, arm in _arms(run).items():
        scores = [one(run.metrics, metric, case=case, **arm) for metric, case in columns.values()]
        rows.append([label, *map(percent, scores)])
    return Table(title, ["Intervention", *columns], rows)


def _signs_table(run: StoredRun) -> Table:
    count = one(run.metrics, "minus_rate", case=A_SMALLER, **_UNSTEERED).n
    columns = {
        "a < b": ("minus_rate", A_SMALLER),
        "a > b (spurious)": ("minus_rate", A_LARGER),
        "a + b (spurious)": ("minus_rate", "a+b"),
    }
    title = f"Answers that start with a minus (test pairs; n = {count:,} with a < b)"
    return _table(run, title, columns)


def _answers_table(run: StoredRun) -> Table:
    title = "Whole answers"
    columns = {}
    if select(run.metrics, "repair_rate").value.notna().any():
        title += ". Repaired: now correct, of those with a < b that had no minus"
        columns["Repaired"] = ("repair_rate", A_SMALLER)
    columns["Correct, a − b"] = ("answer_accuracy", "a-b")
    columns["Magnitude right"] = ("magnitude_accuracy", "a-b")
    return _table(run, title, columns)


def _caveats(run: StoredRun) -> Iterator[str]:
    yield from prompt_caveats(run)
    slopes = select(run.metrics, "margin_slope")
    lowest = slopes.loc[slopes.value.idxmin()]
    if lowest.value < -slopes.value.max():
        yield (
            f"At layer {lowest.layer} the direction moves the output most, but away from the "
            f"minus. To look at that, give --layer {lowest.layer} and negative doses."
        )
    change = slopes.value.max() * 2 * SEARCH_DOSE
    yield from rounding_caveat(run, {"the change for which the layer was chosen": change})
    if run.info["settings"]["random_directions"] < 19:
        yield "With fewer than 19 random directions, none can stand out at the 5% level."


def _flips(run: StoredRun) -> str:
    dose = run.info["flipping_dose"]
    flipped = one(run.metrics, "flip_rate", series="direction", case="a-b", dose=dose)
    random = one(run.metrics, "flip_rate", series="random", case="a-b", dose=dose)
    lead = one(run.metrics, "flips_over_random", dose=dose)
    rivals = one(run.metrics, "random_as_strong", dose=dose)
    if lead is None:
        return "No dose pushes against a sign that the model writes, so there is nothing to flip."
    pushed = "without" if dose > 0 else "with"
    # A direction that some random ones match is not special, whatever their mean.
    specific = lead.low > 0 and (rivals.value + 1) / (rivals.n + 1) <= 0.05
    verb = "does not clearly control"
    if specific:
        verb = "controls" if flipped.value >= _MOST_FLIPS else "only partly controls"
    return (
        f"The sign direction {verb} the written sign: at {dose:+g} standard deviations "
        f"it flips {percent(flipped)} of the answers {pushed} a minus, against {percent(random)} "
        f"for random directions of the same norm ({points(lead)} points); {rivals.value:.0f} of "
        f"those {rivals.n} flip as many."
    )


def _repairs(run: StoredRun) -> str:
    def right(series: str, dose: float) -> str:
        row = one(run.metrics, "opening_sign_accuracy", case="a-b", series=series, dose=dose)
        return percent(row)

    chosen = run.info["chosen_doses"]
    dose = chosen["direction"]
    unsteered = right("direction", 0)
    if not dose:
        return f"No dose improves the sign on validation pairs. It is right in {unsteered}."
    return (
        f"At the dose chosen on validation pairs ({dose:+g}), answers open with the right sign in "
        f"{right('direction', dose)} of subtractions, against {unsteered} unsteered and "
        f"{right('bias', chosen['bias'])} with the best plain bias."
    )


def _gate(run: StoredRun) -> str:
    def correct(**arm: Any) -> str:
        return percent(one(run.metrics, "answer_accuracy", case="a-b", **arm))

    usual = one(run.metrics, "minus_rate", case="a+b", **_UNSTEERED)
    spurious = one(run.metrics, "minus_rate", case="a+b", series="probe_gate")
    return (
        f"Letting the probe decide the minus takes accuracy from {correct(**_UNSTEERED)} to "
        f"{correct(series='probe_gate')} (operands alone: {correct(series='operands_gate')}; "
        f"oracle: {correct(series='oracle_gate')}), and puts a minus on {percent(spurious)} of "
        f"sums (unsteered: {share(usual.value)})."
    )


def draw(run: StoredRun) -> Iterator[Picture]:
    yield _dose_response(run)
    yield _by_layer(run)


def _dose_response(run: StoredRun) -> Picture:
    metrics = run.metrics
    figure = Figure(figsize=(8.4, 5.8))
    name = style.model_name(run)
    figure.suptitle(f"Steering {name} at layer {run.info['layer']}{shots_in_title(run)}")
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    for axes, (metric, case, title) in zip(grid.flat, _PANELS, strict=True):
        plots.curves(
            axes, select(metrics, metric, case=case).dropna(subset="dose"), "dose", _CURVES
        )
        axes.axvline(run.info["chosen_doses"]["direction"], color=style.GREY, linestyle=":", lw=1)
        axes.set_title(title)
    for axes in grid[:, 0]:
        style.share_axis(axes, "Share of test prompts")
    grid[1, 1].set_xlabel("Dose")
    style.legend_below(figure, 3)
    return Picture(
        "dose-response",
        "What steering repairs and what it breaks. For the bias, a dose is in logits. The dotted "
        "line is the dose with the most right signs on validation pairs. Random directions are "
        "decoded in full at one dose only.",
        figure,
    )


def _by_layer(run: StoredRun) -> Picture:
    rows = select(run.metrics, "margin_slope")
    figure = Figure(figsize=(7.2, 2.8))
    axes = figure.subplots()
    plots.band(axes, rows.layer, rows, style.BLUE, marker="o")
    axes.axvline(run.info["layer"], color=style.GREY, linestyle=":")
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    axes.set_ylabel("Minus margin per\nstandard deviation (nats)")
    style.count_axis(axes, LAYER_AXIS)
    return Picture(
        "layers",
        "How far each layer's direction moves the output, on validation pairs. The dotted "
        "line is the layer chosen.",
        figure,
    )


def scores(run: StoredRun) -> Named:
    at = {"case": "a-b", "dose": run.info["flipping_dose"]}
    for series, name in (("direction", "sign direction"), ("random", "random directions")):
        yield f"Flipped by {name}", select(run.metrics, "flip_rate", series=series, **at)


def curves(run: StoredRun) -> Named:
    yield "Steering: nats per deviation", select(run.metrics, "margin_slope")


REPORT = Report(
    summarise,
    draw,
    scores,
    curves,
    controls=("Flipped by random",),
    question="The model is asked a − b. If we push its activations towards a negative answer, does"
    " it write the minus?",
)
