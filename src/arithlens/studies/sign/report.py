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

_COLUMNS = {
    "near_tie_accuracy": ("Near-ties", percent),
    "magnitude_r2": ("R² of |a − b|", decimal),
}


def at_first_boundary(run: StoredRun) -> pd.DataFrame:
    """The rows for the prompts that the probes read."""
    return run.metrics[run.metrics.boundary == run.metrics.boundary.iloc[0]]


def summarise(run: StoredRun) -> Summary:
    metrics, settings = at_first_boundary(run), run.info["settings"]
    last, subset, shots = last_layer(metrics), metrics.subset.iloc[0], shots_in_title(run)
    said, *unsaid = _says(metrics, _healed_minus(run))
    opening = [decodable(run, last), *transfers(last), said]
    if indiscriminate := _indiscriminate_minus(metrics):
        opening.insert(0, indiscriminate)
    findings = [*opening, *_leads(last), *unsaid, *_healed(run)]
    published = PROBE_ACCURACY.get(run.info["model"]["location"], {}).get(subset)
    if published and not shots:
        findings.append(f"Jobanputra et al. report {published:.2f}% for this model and subset.")
    caveats = [*prompt_caveats(run), *skipped_controls(run)]
    if settings["split"] == "row":
        caveats.append("Rows were split at random, so test pairs were trained on. Scores leak.")
    shuffled = one(last, "accuracy", series="shuffled")
    if shuffled is not None and shuffled.low > 0.5:
        caveats.append(
            f"Shuffled labels score above chance, at {percent(shuffled)}. Read the probe against "
            "that, and not 50%."
        )
    columns = dict(_COLUMNS)
    if (near := one(last, "near_tie_accuracy", series="probe")) is not None:
        columns["near_tie_accuracy"] = (f"Near-ties (n = {near.n:,})", percent)
    caveats.append("Decodable does not mean used: nothing here intervenes on the model.")
    title = f"Sign of a − b in {settings['model']} ({subset}, {run.info['pairs']:,} pairs{shots})"
    tables = [series_table(last, SIGN_LOOKS, columns), *_answers(metrics)]
    return Summary(title, findings, tables, caveats, " ".join(opening))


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


def _indiscriminate_minus(metrics: pd.DataFrame) -> str:
    """A minus that comes nearly as often when it is wrong is no success when it is right."""
    wanted, spurious = (_minus_share(metrics, case) for case in CASES)
    if not spurious or spurious < 0.75 * wanted:
        return ""
    if min(wanted, spurious) > 1 - 1e-9:
        return "The model writes a minus on every prompt, so its minus says nothing of the sign."
    return (
        f"The model's minus does not follow the sign: it writes one on {share(spurious)} of "
        f"prompts with a > b, and on {share(wanted)} of those with a < b."
    )


def transfers(last: pd.DataFrame) -> list[str]:
    accuracy, ranking = (one(last, metric, series="transfer") for metric in ("accuracy", "auroc"))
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


def _says(metrics: pd.DataFrame, healed: Any) -> list[str]:
    said = one(metrics, "sign_accuracy", case=A_SMALLER)
    unread = one(metrics, "outcome_share", case=A_SMALLER, outcome="unparsed")
    text = f"When a < b, the model writes the minus in {percent(said)} of prompts"
    text += _spurious(metrics)
    if healed is not None:
        text += f"; with the token boundary healed, it does so in {percent(healed)}"
    findings = [f"{text}."]
    if unread.value:
        findings[0] += f" In {share(unread.value)} with a < b it gives no readable answer."
    if (known := one(metrics, "unsaid_minus_decoded")) is not None:
        findings.append(
            f"Of such prompts answered without a minus (n = {known.n:,}), the probe calls "
            f"{percent(known)} negative. It wrongly says so for "
            f"{percent(one(metrics, 'false_positive_rate'))} of those with a > b."
        )
    return findings


def _healed(run: StoredRun) -> list[str]:
    if run.info["settings"]["boundary"] == "healed":
        return ["The token boundary is healed, for the probe too."]
    if _healed_minus(run) is None:
        return []
    others = one(run.metrics, "sign_accuracy", case=A_LARGER, boundary="healed")
    return [f"Healed, it writes the right sign in {percent(others)} of prompts with a > b."]


def _answers(metrics: pd.DataFrame) -> list[Table]:
    cases = CASES
    scored = ("answer_accuracy", "sign_accuracy", "magnitude_accuracy")
    outputs = ("right", "wrong", "unparsed")

    def count(metric: str, **conditions: str) -> str:
        row = one(metrics, metric, **conditions)
        return f"{round(row.value * row.n):,}"

    accuracy = [[case, *(percent(one(metrics, m, case=case)) for m in scored)] for case in cases]
    joint = [
        [case, probe, *(count("joint", case=case, probe=probe, output=o) for o in outputs)]
        for case in cases
        for probe in ("right", "wrong")
    ]
    outcomes = [[c, *(count("outcome_share", case=c, outcome=o) for o in OUTCOMES)] for c in cases]
    each = one(metrics, "answer_accuracy", case=A_SMALLER).n
    return [
        Table(
            f"The model's answers (n = {each:,} each)",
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


def draw(run: StoredRun) -> Iterator[Picture]:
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
    yield Picture(
        "accuracy",
        f"Probe accuracy at the last prompt token, with its controls, on {count:,} prompts. Black "
        "lines show how often the model's own answer has the right sign. Bands are 95% intervals "
        "over operand pairs.",
        figure,
    )

    panels = {"auroc": "AUROC", "near_tie_accuracy": "Accuracy when |a − b| = 1"}
    panels |= {"magnitude_r2": "R² of |a − b|"}
    panels = {metric: label for metric, label in panels.items() if len(select(metrics, metric))}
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
    yield Picture(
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
    question="When a model is asked a − b, does it hold the answer's sign inside, and does it "
    "write the minus?",
)
