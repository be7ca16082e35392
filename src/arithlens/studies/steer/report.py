"""Steering: its reading, tables and dose-response curves."""

from collections.abc import Iterator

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
    info, metrics = run.info, run.metrics
    chosen = info["chosen_doses"]
    arms: dict[str, Conditions] = {"Unsteered": {"series": "direction", "dose": 0}}
    shown = chosen["direction"] or info["flipping_dose"]
    for series, look in _CURVES.items():
        if dose := chosen["bias"] if series == "bias" else shown:
            arms[f"{look.label}, {dose:+g}"] = {"series": series, "dose": dose}
    arms |= {name: {"series": series} for series, name in _GATES.items()}

    def table(title: str, columns: dict[str, tuple[str, str]]) -> Table:
        rows = [
            [name, *(percent(one(metrics, m, case=case, **arm)) for m, case in columns.values())]
            for name, arm in arms.items()
        ]
        return Table(title, ["Intervention", *columns], rows)

    count = one(metrics, "minus_rate", case=A_SMALLER, **arms["Unsteered"]).n
    signs = {"a < b": A_SMALLER, "a > b (spurious)": A_LARGER, "a + b (spurious)": "a+b"}
    answers = {"Correct, a − b": ("answer_accuracy", "a-b")}
    title = "Whole answers"
    if select(metrics, "repair_rate").value.notna().any():
        answers = {"Repaired": ("repair_rate", A_SMALLER)} | answers
        title += ". Repaired: now correct, of those with a < b that had no minus"
    tables = [
        table(
            f"Answers that start with a minus (test pairs; n = {count:,} with a < b)",
            {name: ("minus_rate", case) for name, case in signs.items()},
        ),
        table(
            title,
            answers | {"Magnitude right": ("magnitude_accuracy", "a-b")},
        ),
    ]
    caveats = prompt_caveats(run)
    slopes = select(metrics, "margin_slope")
    if (lowest := slopes.loc[slopes.value.idxmin()]).value < -slopes.value.max():
        caveats.append(
            f"At layer {lowest.layer} the direction moves the output most, but away from the "
            f"minus. To look at that, give --layer {lowest.layer} and negative doses."
        )
    change = slopes.value.max() * 2 * SEARCH_DOSE
    caveats += rounding_caveat(run, {"the change for which the layer was chosen": change})
    if info["settings"]["random_directions"] < 19:
        caveats.append("With fewer than 19 random directions, none can stand out at the 5% level.")
    title = f"Steering the sign in {info['settings']['model']} at layer {info['layer']}"
    title += shots_in_title(run)
    return Summary(title, [_flips(run), _repairs(run), _gate(run)], tables, caveats)


def _flips(run: StoredRun) -> str:
    at = {"dose": run.info["flipping_dose"]}
    own, random = (
        one(run.metrics, "flip_rate", series=s, case="a-b", **at) for s in ("direction", "random")
    )
    lead, rivals = (one(run.metrics, m, **at) for m in ("flips_over_random", "random_as_strong"))
    if lead is None:
        return "No dose pushes against a sign that the model writes, so there is nothing to flip."
    pushed = "without" if at["dose"] > 0 else "with"
    # A direction that some random ones match is not special, whatever their mean.
    specific = lead.low > 0 and (rivals.value + 1) / (rivals.n + 1) <= 0.05
    verb = "does not clearly control"
    if specific:
        verb = "controls" if own.value >= _MOST_FLIPS else "only partly controls"
    return (
        f"The sign direction {verb} the written sign: at {at['dose']:+g} standard deviations "
        f"it flips {percent(own)} of the answers {pushed} a minus, against {percent(random)} for "
        f"random directions of the same norm ({points(lead)} points); {rivals.value:.0f} of those "
        f"{rivals.n} flip as many."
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
    arms: list[Conditions] = [{"series": "direction", "dose": 0}]
    correct = [
        percent(one(run.metrics, "answer_accuracy", case="a-b", **arm))
        for arm in (*arms, *({"series": series} for series in _GATES))
    ]
    usual = one(run.metrics, "minus_rate", case="a+b", **arms[0])
    spurious = one(run.metrics, "minus_rate", case="a+b", series="probe_gate")
    return (
        f"Letting the probe decide the minus takes accuracy from {correct[0]} to {correct[1]} "
        f"(operands alone: {correct[2]}; oracle: {correct[3]}), and puts a minus on "
        f"{percent(spurious)} of sums (unsteered: {share(usual.value)})."
    )


def draw(run: StoredRun) -> Iterator[Picture]:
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
    yield Picture(
        "dose-response",
        "What steering repairs and what it breaks. For the bias, a dose is in logits. The dotted "
        "line is the dose with the most right signs on validation pairs. Random directions are "
        "decoded in full at one dose only.",
        figure,
    )

    figure = Figure(figsize=(7.2, 2.8))
    axes, rows = figure.subplots(), select(metrics, "margin_slope")
    plots.band(axes, rows.layer, rows, style.BLUE, marker="o")
    axes.axvline(run.info["layer"], color=style.GREY, linestyle=":")
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    axes.set_ylabel("Minus margin per\nstandard deviation (nats)")
    style.count_axis(axes, LAYER_AXIS)
    yield Picture(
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
