"""The tables of a run of `probe diff`."""

from collections.abc import Iterator

from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.report.summary import GAP, Table, decimal, one, percent, points, select, share
from arithlens.runs.stored import StoredRun
from arithlens.studies.diff.lookup import (
    SHARES,
    best_probe,
    of_part,
    part_name,
    readout_name,
    variables_of,
    verdict_on,
)
from arithlens.studies.diff.names import BASE, OPERANDS, TUNED, on_other

_LISTED_PARTS = 8
_PROBES = {
    BASE: "Base",
    TUNED: "Tuned",
    on_other(BASE): "Base's probe on tuned",
    on_other(TUNED): "Tuned probe on base",
    RANDOM_WEIGHTS: "Random weights",
    OPERANDS: "Operands only",
}


def tables_of(run: StoredRun) -> Iterator[Table]:
    yield _behaviour(run)
    if run.info["has_shares"]:
        yield _parts(run)
    if variables_of(run):
        yield _probes(run)


def _behaviour(run: StoredRun) -> Table:
    rows = []
    for _, gain in select(run.metrics, "gain").iterrows():
        where = {"asked": gain.asked, "case": gain.case}
        readouts = [one(run.metrics, "readout", series=model, **where) for model in (BASE, TUNED)]
        accuracies = [
            one(run.metrics, "answer_accuracy", series=model, **where) for model in (BASE, TUNED)
        ]
        problems = gain.asked if gain.case == "all" else f"{gain.asked}, {gain.case}"
        rows.append([problems, *map(decimal, readouts), decimal(gain), *map(percent, accuracies)])
    header = ["Prompts", "Base", "Tuned", "Gain", "Right, base", "Right, tuned"]
    title = f"Both models: {readout_name(run)} (nats), and their own answers"
    return Table(title, header, rows)


def _parts(run: StoredRun) -> Table:
    measured = [metric for metric in SHARES if len(select(run.metrics, metric))]
    weighed = run.metrics[run.metrics.metric.isin(["graft_share", "revert_share"])]
    largest = weighed.sort_values("value", ascending=False).drop_duplicates(["component", "block"])
    rows = []
    for _, part in largest[:_LISTED_PARTS].iterrows():
        moved = of_part(run, "weight_change", part)
        shares = [percent(of_part(run, metric, part)) for metric in measured]
        rows.append([part_name(part), GAP if moved is None else share(moved.value, 2), *shares])
    header = ["Part", "Its weights moved by", *(SHARES[metric] for metric in measured)]
    return Table("The parts whose weights have the largest shares", header, rows)


def _probes(run: StoredRun) -> Table:
    rows = []
    for variable in variables_of(run):
        accuracies = [share(best_probe(run, variable, series).value) for series in _PROBES]
        gain = one(run.metrics, "best_probe_gain", variable=variable)
        rows.append([variable, verdict_on(run, variable), points(gain), *accuracies])
    header = ["Variable", "Verdict", "Tuned less base (points)", *_PROBES.values()]
    return Table("Probes before and after training, each at its best site", header, rows)
