"""The layout of numbers in words and tables."""

from collections.abc import Iterable, Iterator

import pandas as pd

from arithlens.probes.helix import other_periods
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
from arithlens.runs.stored import StoredRun
from arithlens.stats.metrics import Conditions
from arithlens.studies.numbers.figures import CURVES, SERIES, STAND_INS, draw
from arithlens.studies.numbers.layout import modulus_of
from arithlens.studies.numbers.verdicts import is_a_circle, peaks_in

_MOST_NAMED = 8
_LABELS = [look.label for look in SERIES.values()]


def summarise(run: StoredRun) -> Summary:
    layer, (low, high) = run.info["clearest_layer"], run.info["range"]
    there, embedding = (run.metrics[run.metrics.layer == each] for each in (layer, 0))
    use = _use(run)
    findings = [_peaks(embedding, "In the embedding"), _peaks(there, f"At layer {layer}")]
    if not layer:
        findings.pop()
    findings += [_helix(run, there), *_circles(run, there), _digits(there, layer), use]
    tables = [_peak_table(run.metrics, each) for each in dict.fromkeys((0, layer))]
    caveats = [
        *run.info["warnings"],
        f"Layer {layer} is singled out because its circles score best, which flatters it.",
        "Peaks and probes show what can be read out. Only the test of use shows what is used.",
    ]
    return Summary(
        f"The numbers {low} to {high} in {run.info['settings']['model']}",
        findings,
        [table for table in (*tables, _circle_table(run, there)) if table.rows],
        caveats,
        f"{findings[0]} {use}",
    )


def _listed(periods: Iterable[float]) -> str:
    return listed([f"{period:.4g}" for period in periods])


def _peaks(rows: pd.DataFrame, where: str) -> str:
    def named(periods: list[float]) -> str:
        smaller = len(periods) - _MOST_NAMED
        more = f", then {smaller} smaller" if smaller > 0 else ""
        return f"period{'s' if len(periods) > 1 else ''} {_listed(periods[:_MOST_NAMED])}{more}"

    own, control = (peaks_in(rows, series) for series in SERIES)
    found = "no peak that beats random weights"
    if own:
        found = f"peaks that beat random weights, the largest first, at {named(own)}"
    untrained = f"peak at {named(control)}" if control else "have no peak"
    return f"{where}, the spectrum has {found}; random weights {untrained}."


def _circles(run: StoredRun, there: pd.DataFrame) -> Iterator[str]:
    periods = run.info["periods"]
    clear = []
    doubts = []
    for period, other in zip(periods, other_periods(periods), strict=True):
        own, untrained = (one(there, "circle_r2", series=s, period=period) for s in SERIES)
        control = one(there, "circle_r2", series="model", period=other)
        if is_a_circle(own, untrained, control):
            clear.append(period)
        else:
            doubts.append(
                f"Period {period} (R² {own.value:z.2f}) is no clear circle, beside "
                f"{control.value:z.2f} for the control period {other} and {untrained.value:z.2f} "
                "for random weights."
            )
    if clear:
        yield f"At layer {own.layer}, these periods' circles beat both controls: {_listed(clear)}."
    yield from doubts


def _helix(run: StoredRun, there: pd.DataFrame) -> str:
    own, control = (one(there, "variance_explained", series=s, curve="helix") for s in SERIES)
    rivals = (
        f"{verdict(one(there, 'helix_advantage', series='model', curve=curve))} {name} "
        f"({share(one(there, 'variance_explained', series='model', curve=curve).value)})"
        for curve, name in (("other_periods", "other periods"), ("polynomial", "a polynomial"))
    )
    # One that does no better than the mean has beaten nothing.
    compared = f"It {' and '.join(rivals)}." if own.low > 0 else "That is no clear fit."
    return (
        f"At layer {own.layer}, a helix of periods {_listed(run.info['periods'])} explains "
        f"{percent(own)} of the held-out variance, against {share(control.value)} with random "
        f"weights. {compared}"
    )


def _digits(there: pd.DataFrame, layer: int) -> str:
    own, control = (one(there, "number_accuracy", series=series, base=10) for series in SERIES)
    others = select(there[there.base != 10], "number_accuracy", series="model")
    best = others.loc[others.value.idxmax()]
    return (
        f"At layer {layer}, circular probes read every decimal digit in {percent(own)} of held-out "
        f"numbers, against {share(control.value)} with random weights. The best other base is "
        f"{best.base}, with {percent(best)}."
    )


def _use(run: StoredRun) -> str:
    accuracy = one(run.metrics, "answer_accuracy")
    right = (
        "" if accuracy is None else f" Its accuracy on {run.info['rule']} is {percent(accuracy)}."
    )
    if reason := run.info["not_testable"]:
        return f"Whether the model uses the helix is not testable: {reason}.{right}"
    helix, pca, true = (one(run.metrics, "mean_replacement_accuracy", series=s) for s in STAND_INS)
    layers = f"{helix.layers} layer{'s' * int(helix.layers != 1)}"
    return (
        f"With a number's fitted helix in an operand's place, {percent(helix)} of the answers "
        f"follow it, against {percent(pca)} with as many principal components and {percent(true)} "
        f"with the true vector. That is the mean over the {layers} where the true vector decides "
        f"most answers.{right}"
    )


def _peak_table(metrics: pd.DataFrame, layer: int) -> Table:
    there, rows = metrics[metrics.layer == layer], []
    for period in peaks_in(there, "model"):
        modulus = modulus_of(period)
        power = (one(there, "power", series=series, period=period) for series in SERIES)
        probes = (one(there, "residue_accuracy", series=s, modulus=modulus) for s in SERIES)
        rows.append(
            [f"{period:.4g}", *map(percent, power), f"n mod {modulus}", *map(percent, probes)]
        )
    header = ["Period", "Variance", "Variance, random weights", "Remainder", "Probe accuracy"]
    title = f"Peaks at layer {layer}, with a held-out probe of each remainder (95% intervals)"
    return Table(title, [*header, "Probe, random weights"], rows, brief=not layer)


def _circle_table(run: StoredRun, there: pd.DataFrame) -> Table:
    rows = [
        [
            f"{period:g}" + " (a control)" * (period not in run.info["periods"]),
            *(decimal(one(there, "circle_r2", series=s, period=period)) for s in SERIES),
        ]
        for period in select(there, "circle_r2").period.unique()
    ]
    title = f"Held-out R² of each circle at layer {run.info['clearest_layer']} (95% intervals)"
    return Table(title, ["Period", *_LABELS], rows)


def curves(run: StoredRun) -> Named:
    fits = select(run.metrics, "variance_explained")
    for curve, look in CURVES.items():
        series, name = ("model", curve) if curve != "random_weights" else (curve, "helix")
        yield f"{look.label}: R²", fits[(fits.series == series) & (fits.curve == name)]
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
