"""The tables of a comparison, gathered from the runs that it compares."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.runs.stored import StoredRun
from arithlens.runs.tables import metrics_in, records
from arithlens.stats.metrics import Conditions, Estimate, Metrics
from arithlens.studies.registry import find, report_of, summary_of
from arithlens.studies.study import Results


def _names(runs: Sequence[StoredRun]) -> list[str]:
    """The shortest way to tell the runs apart: by model, by folder name, or by path."""
    by_model = [", ".join(Path(model["name"]).name for model in run.models) for run in runs]
    for names in (
        by_model,
        [run.path.resolve().name for run in runs],
        [str(run.path) for run in runs],
    ):
        if all(names) and len(set(names)) == len(runs):
            return names
    raise ArithlensError("A run is given twice.")


def compare(given: Sequence[StoredRun]) -> Results:
    runs = dict(zip(_names(given), given, strict=True))
    described = [
        {
            "name": name,
            "command": run.info["command"].split()[0],
            "command_line": run.info["command_line"],
            "models": {model["fingerprint"]: model["name"] for model in run.models},
            **asdict(summary_of(run)),
        }
        for name, run in runs.items()
    ]
    metrics = [each.where(run=name) for name, run in runs.items() for each in _figures(run)]
    predictions = [
        row | {"run": name}
        for name, run in runs.items()
        if "output" in run.predictions
        for row in records(run.predictions)
    ]
    details: Record = {"runs": described, "differences": [*_differences(runs)]}
    if len({run.info["command"] for run in given}) == 1:
        details |= asdict(report_of(given[0]).compare(runs))
    return Results(metrics, predictions, details)


def _figures(run: StoredRun) -> Metrics:
    figures, metrics = ["value", "low", "high", "n"], run.metrics
    blocks = run.info.get("layers", 0) - 1
    if blocks < 0:
        blocks = metrics.layer.max() if "layer" in metrics else 0
    yield Estimate(len(metrics)).named("rows")
    for measure, rows in report_of(run).curves(run):
        rows = rows.filter([*figures, "layer", "formula"]).dropna(subset="layer")
        yield from metrics_in(
            rows.assign(metric="by_layer", measure=measure, depth=rows.layer / blocks)
        )
    for measure, rows in report_of(run).scores(run):
        yield from metrics_in(rows[figures].assign(metric="share", measure=measure))


def _differences(runs: dict[str, StoredRun]) -> Iterator[str]:
    if len({run.info["command"] for run in runs.values()}) > 1:
        yield "These are runs of different commands, which measure few things alike."
    if any("seeds" in run.info and "arms" not in run.info for run in runs.values()):
        yield "A grid's cells are named by rule, format, operand digits and training size."
    settings = {label: _settings(run) for label, run in runs.items()}
    for name in dict.fromkeys(name for own in settings.values() for name in own):
        values = {label: _shown(own[name]) for label, own in settings.items() if name in own}
        if len(distinct := set(values.values())) > 1:
            each = "; ".join(f"{label}: {value}" for label, value in values.items())
            # A default depends on the model and preset, and may equal what another run was given.
            if len(distinct - {"default", "auto"}) > 1:
                yield f"The runs differ in {name} ({each}), so they were not tested alike."
            else:
                yield f"The runs may differ in {name} ({each})."
    operands = {
        label: frozenset(zip(run.predictions.a, run.predictions.b, strict=True))
        for label, run in runs.items()
        if "a" in run.predictions
    }
    if len(set(operands.values())) > 1:
        yield "The runs were asked different operands."


def _settings(run: StoredRun) -> Conditions:
    """Those that choose its prompts or how they are scored. A run may predate some."""
    entry, given = find(run.info["command"]), run.info["settings"]
    found = {
        s.name: given.get(s.name, s.default) for s in entry.settings.described() if s.is_compared
    }
    if "chat" in run.info:
        found["chat"] = run.info["chat"]
    return (
        found
        | {k: v for k, v in _as_run(run).items() if k in found}
        | {**entry.report.tested_with(run)}
    )


def _as_run(run: StoredRun) -> Conditions:
    """What was asked, where the setting is only a limit or leaves the choice to the study."""
    rows, found = run.predictions, dict[str, object]()
    if dtypes := {model["dtype"] for model in run.models if "dtype" in model}:
        found["dtype"] = sorted(dtypes)
    if "pairs" in run.info:
        found["pairs"] = run.info["pairs"]
    elif {"a", "b"} <= set(rows):
        found["pairs"] = len(set(map(frozenset, zip(rows.a, rows.b, strict=True))))
    for name, column, table in (("templates", "template", rows), ("subset", "subset", run.metrics)):
        if column in table:
            found[name] = sorted(table[column].dropna().unique())
    return found


def _shown(value: Any) -> str:
    if value in (None, [], ()):
        return "default"
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
