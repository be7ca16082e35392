"""The sign study in words, tables and figures."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from arithlens.answers.outcomes import OUTCOMES
from arithlens.datasets.subtraction import A_LARGER, A_SMALLER, CASES
from arithlens.report import plots, style
from arithlens.report.layers import (
    last_layer,
    plot_series,
    probe_curves,
    series_table,
    skipped_controls,
)
from arithlens.report.summary import (
    Named,
    Picture,
    Report,
    Summary,
    Table,
    decimal,
    listed,
    one,
    percent,
    points,
    select,
    share,
)
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.subtraction.published import PROBE_ACCURACY
from arithlens.studies.common.subtraction.report import (
    SIGN_CONTROLS,
    SIGN_LOOKS,
    decodable,
    on_one_form,
    prompt_caveats,
    shots_in_title,
)

_DETAILS = {
    "auroc": "AUROC",
    "near_tie_accuracy": "Accuracy when |a − b| = 1",
    "magnitude_r2": "R² of |a − b|",
}
_COLUMNS = {
    "near_tie_accuracy": ("Near-ties", percent),
    "magnitude_r2": ("R² of |a − b|", decimal),
}


def at_first_boundary(run: StoredRun) -> pd.DataFrame:
    """The rows for the prompts that the probes read."""
    return run.metrics[run.metrics.boundary == run.metrics.boundary.iloc[0]]


def summarise(run: StoredRun) -> Summary:
    metrics = at_first_boundary(run)
    last = last_layer(metrics)
    opening = [
        *_indiscriminate_minus(metrics),
        decodable(run, last),
        *transfers(last),
        _says(metrics, _healed_minus(run)),
    ]
    findings = [*opening, *_leads(last), *_unsaid(metrics), *_healed(run), *_published(run)]

    columns = dict(_COLUMNS)
    near_ties = one(last, "near_tie_accuracy", series="probe")
    if near_ties is not None:
        columns["near_tie_accuracy"] = (f"Near-ties (n = {near_ties.n:,})", percent)
    tables = [series_table(last, SIGN_LOOKS, columns), *_answers(metrics)]

    asked = f"{metrics.subset.iloc[0]}, {run.info['pairs']:,} pairs{shots_in_title(run)}"
    title = f"Sign of a − b in {run.info['settings']['model']} ({asked})"
    return Summary(title, findings, tables, list(_caveats(run, last)), " ".join(opening))


def _published(run: StoredRun) -> Iterator[str]:
    by_subset = PROBE_ACCURACY.get(run.info["model"]["location"], {})
    accuracy = by_subset.get(run.metrics.subset.iloc[0])
    if accuracy and not shots_in_title(run):
        yield f"Jobanputra et al. report {accuracy:.2f}% for this model and subset."


def _caveats(run: StoredRun, last: pd.DataFrame) -> Iterator[str]:
    yield from prompt_caveats(run)
    yield from skipped_controls(run)
    if run.info["settings"]["split"] == "row":
        yield "Rows were split at random, so test pairs were trained on. Scores leak."
    shuffled = one(last, "accuracy", series="shuffled")
    if shuffled is not None and shuffled.low > 0.5:
        yield (
            f"Shuffled labels score above chance, at {percent(shuffled)}. Read the probe against "
            "that, and not 50%."
        )
    yield "Decodable does not mean used: nothing here intervenes on the model."


def _leads(last: pd.DataFrame) -> Iterator[str]:
    leads = [
        f"{points(lead)} points over “{SIGN_LOOKS[lead.series].label}”"
        for lead in select(last, "probe_advantage").itertuples()
    ]
    if leads:
        yield f"On the same prompts, the probe's lead is {listed(leads)}."


def _minus_share(metrics: pd.DataFrame, case: str) -> float:
    if case == A_SMALLER:
        return one(metrics, "sign_accuracy", case=case).value
    wrong = ("sign_spurious", "both_wrong")
    return sum(one(metrics, "outcome_share", case=case, outcome=o).value for o in wrong)


def _spurious(metrics: pd.DataFrame) -> str:
    spurious = _minus_share(metrics, A_LARGER)
    return f", but also in {share(spurious)} of those with a > b" if spurious else ""


def _indiscriminate_minus(metrics: pd.DataFrame) -> Iterator[str]:
    """A minus that comes nearly as often when it is wrong is no success when it is right."""
    wanted = _minus_share(metrics, A_SMALLER)
    spurious = _minus_share(metrics, A_LARGER)
    if not spurious or spurious < 0.75 * wanted:
        return
    if min(wanted, spurious) > 1 - 1e-9:
        yield "The model writes a minus on every prompt, so its minus says nothing of the sign."
    else:
        yield (
            f"The model's minus does not follow the sign: it writes one on {share(spurious)} of "
            f"prompts with a > b, and on {share(wanted)} of those with a < b."
        )


def transfers(last: pd.DataFrame) -> list[str]:
    """A finding on whether a probe that reads the sign of a − b also reads that of −b + a."""
    accuracy = one(last, "accuracy", series="transfer")
    ranking = one(last, "auroc", series="transfer")
    if accuracy is None or one(last, "accuracy", series="probe").low <= 0.5:
        return []
    if accuracy.low > 0.5:
        outcome = "survives" if accuracy.value >= 0.9 else "partly survives"
    else:
        outcome = "does not survive"
    text = (
        f"The probe {outcome} the change to −b + a: {percent(accuracy)}, AUROC {decimal(ranking)}."
    )
    if ranking is None:
        return [text]
    if ranking.high < 0.5:
        text += " It points the wrong way, as it would if it read which operand comes first."
    elif accuracy.low <= 0.5 < ranking.low:
        text += " Its direction still ranks the two signs, but its threshold is off."
    return [text]


def _healed_minus(run: StoredRun) -> Any:
    """How often the minus is written once the boundary is healed, if both were run."""
    if run.metrics.boundary.nunique() < 2:
        return None
    return one(run.metrics, "sign_accuracy", case=A_SMALLER, boundary="healed")


def _says(metrics: pd.DataFrame, healed: Any) -> str:
    said = one(metrics, "sign_accuracy", case=A_SMALLER)
    unread = one(metrics, "outcome_share", case=A_SMALLER, outcome="unparsed")
    text = f"When a < b, the model writes the minus in {percent(said)} of prompts"
    text += _spurious(metrics)
    if healed is not None:
        text += f"; with the token boundary healed, it does so in {percent(healed)}"
    text += "."
    if unread.value:
        text += f" In {share(unread.value)} with a < b it gives no readable answer."
    return text


def _unsaid(metrics: pd.DataFrame) -> Iterator[str]:
    decoded = one(metrics, "unsaid_minus_decoded")
    if decoded is not None:
        yield (
            f"Of such prompts answered without a minus (n = {decoded.n:,}), the probe calls "
            f"{percent(decoded)} negative. It wrongly says so for "
            f"{percent(one(metrics, 'false_positive_rate'))} of those with a > b."
        )


def _healed(run: StoredRun) -> list[str]:
    if run.info["settings"]["boundary"] == "healed":
        return ["The token boundary is healed, for the probe too."]
    if _healed_minus(run) is None:
        return []
    others = one(run.metrics, "sign_accuracy", case=A_LARGER, boundary="healed")
    return [f"Healed, it writes the right sign in {percent(others)} of prompts with a > b."]


def _answers(metrics: pd.DataFrame) -> list[Table]:
    scored = ("answer_accuracy", "sign_accuracy", "magnitude_accuracy")
    outputs = ("right", "wrong", "unparsed")

    def count(metric: str, **conditions: str) -> str:
        row = one(metrics, metric, **conditions)
        return f"{round(row.value * row.n):,}"

    accuracy = []
    joint = []
    outcomes = []
    for case in CASES:
        accuracy.append([case, *(percent(one(metrics, name, case=case)) for name in scored)])
        for probe in ("right", "wrong"):
            counts = [count("joint", case=case, probe=probe, output=output) for output in outputs]
            joint.append([case, probe, *counts])
        counts = [count("outcome_share", case=case, outcome=outcome) for outcome in OUTCOMES]
        outcomes.append([case, *counts])
    per_case = one(metrics, "answer_accuracy", case=A_SMALLER).n
    return [
        Table(
            f"The model's answers (n = {per_case:,} each)",
            ["Case", "Correct", "Sign right", "Magnitude right"],
            accuracy,
        ),
        Table(
            "Final-layer probe against the written sign (prompts)",
            ["Case", "Probe", "Sign right", "Sign wrong", "Unparsed"],
            joint,
            brief=False,
        ),
        Table("Outcomes (prompts)", ["Case", *OUTCOMES], outcomes, brief=False),
    ]


def scores(run: StoredRun) -> Named:
    for case in (A_LARGER, A_SMALLER):
        for metric, name in (("answer_accuracy", "Correct"), ("sign_accuracy", "Sign right")):
            yield f"{name}, {' '.join(case)}", select(at_first_boundary(run), metric, case=case)


def answers(run: StoredRun) -> Named:
    rows = run.predictions[run.predictions.boundary == run.metrics.boundary.iloc[0]]
    for case in (A_LARGER, A_SMALLER):
        yield f"Correct, {' '.join(case)}", rows[rows.case == case]


def draw(run: StoredRun) -> Iterator[Picture]:
    yield _accuracy_picture(run)
    yield _details_picture(at_first_boundary(run))


def _accuracy_picture(run: StoredRun) -> Picture:
    metrics = at_first_boundary(run)
    name = style.model_name(run)
    figure = Figure(figsize=(7.2, 3.7))
    axes = figure.subplots()
    plot_series(axes, select(on_one_form(metrics), "accuracy"), SIGN_LOOKS)
    for case, label, dashes in (("all", "all prompts", "-"), (A_SMALLER, "when a < b", ":")):
        said = one(metrics, "sign_accuracy", case=case)
        plots.level(axes, said, f"Model's sign,\n{label}", True, color="black", lw=1.2, ls=dashes)
    if run.info["settings"]["boundary"] == "both":
        said = one(run.metrics, "sign_accuracy", case=A_SMALLER, boundary="healed")
        plots.level(axes, said, "The same, healed", color=style.BLACK, ls="-.")
    style.share_axis(axes, "Sign accuracy, held out")
    leaky = ", leaky row split" if run.info["settings"]["split"] == "row" else ""
    healed = ", healed" if run.info["settings"]["boundary"] == "healed" else ""
    axes.set_title(f"The sign of a − b in {name}{shots_in_title(run)}{healed}{leaky}")
    figure.legend(loc="outside right center", labelspacing=0.9)
    count = one(metrics, "sign_accuracy", case="all").n
    return Picture(
        "accuracy",
        f"Probe accuracy at the last prompt token, with its controls, on {count:,} prompts. Black "
        "lines show how often the model's own answer has the right sign. Bands are 95% intervals "
        "over operand pairs.",
        figure,
    )


def _details_picture(metrics: pd.DataFrame) -> Picture:
    panels = {metric: label for metric, label in _DETAILS.items() if len(select(metrics, metric))}
    figure = Figure(figsize=(3.6 * max(2, len(panels)), 3.5))
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (metric, label) in zip(row, panels.items(), strict=True):
        plot_series(axes, select(metrics, metric), SIGN_LOOKS)
        style.share_axis(axes, label)
        axes.set_xlabel("Layer")
        if metric != "near_tie_accuracy":
            axes.yaxis.set_major_formatter("{x:.1f}")
        if metric == "magnitude_r2":
            axes.set_ylim(bottom=-0.5)
    style.legend_below(figure, 3)
    return Picture(
        "details",
        "AUROC ignores the threshold: below 0.5, a probe points the wrong way. Near-ties are the "
        "hardest pairs, which a rough sense of size cannot separate.",
        figure,
    )


def curves(run: StoredRun) -> Named:
    return probe_curves(on_one_form(run.metrics), SIGN_LOOKS)


REPORT = Report(
    summarise,
    draw,
    scores,
    curves,
    SIGN_CONTROLS,
    answers=answers,
    question="When a model is asked a − b, does it hold the answer's sign inside, and does it "
    "write the minus?",
)
