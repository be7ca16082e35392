"""The layout of numbers in words and tables."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from arithlens.probes.helix import modulus_of, other_periods
from arithlens.report.summary import (
    Named,
    Report,
    Summary,
    Table,
    decimal,
    listed,
    one,
    percent,
    select,
    share,
    verdict,
)
from arithlens.report.wording import counted, plural
from arithlens.runs.stored import StoredRun
from arithlens.stats.metrics import Conditions
from arithlens.studies.numbers.figures import CURVES, SERIES, STAND_INS, draw
from arithlens.studies.numbers.verdicts import is_a_circle, peaks_in

_MOST_NAMED = 8
_LABELS = [look.label for look in SERIES.values()]


def summarise(run: StoredRun) -> Summary:
    layer = run.info["clearest_layer"]
    low, high = run.info["range"]
    embedding = run.metrics[run.metrics.layer == 0]
    there = run.metrics[run.metrics.layer == layer]
    findings = [_peaks(embedding, "In the embedding")]
    tables = [_peak_table(embedding, 0)]
    if layer > 0:
        findings.append(_peaks(there, f"At layer {layer}"))
        tables.append(_peak_table(there, layer))
    use = _use(run)
    findings += [_helix(run, there), *_circles(run, there), _digits(there, layer), use]
    tables.append(_circle_table(run, there))
    caveats = [
        *run.info["warnings"],
        f"Layer {layer} is singled out because its circles score best, which flatters it.",
        "Peaks and probes show what can be read out. Only the test of use shows what is used.",
    ]
    return Summary(
        f"The numbers {low} to {high} in {run.info['settings']['model']}",
        findings,
        [table for table in tables if table.rows],
        caveats,
        f"{findings[0]} {use}",
    )


def _listed(periods: Iterable[float]) -> str:
    return listed([f"{period:.4g}" for period in periods])


def _model_and_control(rows: pd.DataFrame, metric: str, **conditions: Any) -> tuple[Any, Any]:
    """A metric's row for the model, and that for random weights."""
    model = one(rows, metric, series="model", **conditions)
    return model, one(rows, metric, series="random_weights", **conditions)


def _named(periods: list[float]) -> str:
    text = f"{plural('period', len(periods))} {_listed(periods[:_MOST_NAMED])}"
    if len(periods) > _MOST_NAMED:
        text += f", then {len(periods) - _MOST_NAMED} smaller"
    return text


def _peaks(rows: pd.DataFrame, where: str) -> str:
    spectrum = "no peak that beats random weights"
    if periods := peaks_in(rows, "model"):
        spectrum = f"peaks that beat random weights, the largest first, at {_named(periods)}"
    untrained = "have no peak"
    if periods := peaks_in(rows, "random_weights"):
        untrained = f"peak at {_named(periods)}"
    return f"{where}, the spectrum has {spectrum}; random weights {untrained}."


def _circles(run: StoredRun, there: pd.DataFrame) -> Iterator[str]:
    periods = run.info["periods"]
    clear = []
    doubts = []
    for period, other in zip(periods, other_periods(periods), strict=True):
        fit, untrained = _model_and_control(there, "circle_r2", period=period)
        control = one(there, "circle_r2", series="model", period=other)
        if is_a_circle(fit, untrained, control):
            clear.append(period)
        else:
            doubts.append(
                f"Period {period} (R² {fit.value:z.2f}) is no clear circle, beside "
                f"{control.value:z.2f} for the control period {other} and {untrained.value:z.2f} "
                "for random weights."
            )
    if clear:
        layer = run.info["clearest_layer"]
        yield f"At layer {layer}, these periods' circles beat both controls: {_listed(clear)}."
    yield from doubts


def _helix(run: StoredRun, there: pd.DataFrame) -> str:
    fit, control = _model_and_control(there, "variance_explained", curve="helix")
    # One that does no better than the mean has beaten nothing.
    compared = "That is no clear fit."
    if fit.low > 0:
        rivals = []
        for curve, name in (("other_periods", "other periods"), ("polynomial", "a polynomial")):
            lead = one(there, "helix_advantage", series="model", curve=curve)
            rival = one(there, "variance_explained", series="model", curve=curve)
            rivals.append(f"{verdict(lead)} {name} ({share(rival.value)})")
        compared = f"It {' and '.join(rivals)}."
    return (
        f"At layer {fit.layer}, a helix of periods {_listed(run.info['periods'])} explains "
        f"{percent(fit)} of the held-out variance, against {share(control.value)} with random "
        f"weights. {compared}"
    )


def _digits(there: pd.DataFrame, layer: int) -> str:
    score, control = _model_and_control(there, "number_accuracy", base=10)
    others = select(there[there.base != 10], "number_accuracy", series="model")
    best = others.loc[others.value.idxmax()]
    return (
        f"At layer {layer}, circular probes read every decimal digit in {percent(score)} of "
        f"held-out numbers, against {share(control.value)} with random weights. The best other "
        f"base is {best.base}, with {percent(best)}."
    )


def _use(run: StoredRun) -> str:
    accuracy = one(run.metrics, "answer_accuracy")
    right = ""
    if accuracy is not None:
        right = f" Its accuracy on {run.info['rule']} is {percent(accuracy)}."
    if reason := run.info["not_testable"]:
        return f"Whether the model uses the helix is not testable: {reason}.{right}"
    helix, pca, true = (one(run.metrics, "mean_replacement_accuracy", series=s) for s in STAND_INS)
    layers = counted(helix.layers, "layer")
    return (
        f"With a number's fitted helix in an operand's place, {percent(helix)} of the answers "
        f"follow it, against {percent(pca)} with as many principal components and {percent(true)} "
        f"with the true vector. That is the mean over the {layers} where the true vector decides "
        f"most answers.{right}"
    )


def _peak_table(there: pd.DataFrame, layer: int) -> Table:
    rows = []
    for period in peaks_in(there, "model"):
        modulus = modulus_of(period)
        power = _model_and_control(there, "power", period=period)
        probes = _model_and_control(there, "residue_accuracy", modulus=modulus)
        rows.append(
            [f"{period:.4g}", *map(percent, power), f"n mod {modulus}", *map(percent, probes)]
        )
    header = ["Period", "Variance", "Variance, random weights", "Remainder", "Probe accuracy"]
    title = f"Peaks at layer {layer}, with a held-out probe of each remainder (95% intervals)"
    return Table(title, [*header, "Probe, random weights"], rows, brief=layer == 0)


def _circle_table(run: StoredRun, there: pd.DataFrame) -> Table:
    rows = []
    for period in select(there, "circle_r2").period.unique():
        label = f"{period:g}" if period in run.info["periods"] else f"{period:g} (a control)"
        fits = _model_and_control(there, "circle_r2", period=period)
        rows.append([label, *map(decimal, fits)])
    title = f"Held-out R² of each circle at layer {run.info['clearest_layer']} (95% intervals)"
    return Table(title, ["Period", *_LABELS], rows)


def curves(run: StoredRun) -> Named:
    for curve, look in CURVES.items():
        if curve == "random_weights":
            rows = select(run.metrics, "variance_explained", series=curve, curve="helix")
        else:
            rows = select(run.metrics, "variance_explained", series="model", curve=curve)
        yield f"{look.label}: R²", rows
    for series, name in zip(SERIES, ("Decimal digits", "Digits, random weights"), strict=True):
        yield f"{name}: accuracy", select(run.metrics, "number_accuracy", series=series, base=10)


def tested_with(run: StoredRun) -> Conditions:
    return {"range": "{}-{}".format(*run.info["range"]), "periods": run.info["periods"]}


_CONTROLS = "Other periods", "Polynomial", "Helix, random", "Digits, random"
REPORT = Report(
    summarise,
    draw,
    curves=curves,
    controls=_CONTROLS,
    tested_with=tested_with,
    question="How does the model lay out whole numbers in its activations, and does it use that "
    "layout?",
)
