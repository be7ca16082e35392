"""The tables of a comparison, gathered from the runs that it compares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.runs.stored import StoredRun
from arithlens.runs.tables import metrics_in, records
from arithlens.stats.metrics import Conditions, Estimate, Metric, Metrics, under
from arithlens.studies.registry import find, report_of, summary_of
from arithlens.studies.study import Results

_ESTIMATE = ["value", "low", "high", "n"]


def _names(runs: Sequence[StoredRun]) -> list[str]:
    """The shortest way to tell the runs apart: by model, by folder name, or by path."""
    by_model = [_model_names(run) for run in runs]
    by_folder = [run.path.resolve().name for run in runs]
    by_path = [str(run.path) for run in runs]
    for names in (by_model, by_folder, by_path):
        if all(names) and len(set(names)) == len(runs):
            return names
    raise ArithlensError("A run is given twice.")


def _model_names(run: StoredRun) -> str:
    return ", ".join(Path(model["name"]).name for model in run.models)


def compare(runs: Sequence[StoredRun]) -> Results:
    """The runs' main scores, their answers and their summaries, as the results of one run."""
    by_name = dict(zip(_names(runs), runs, strict=True))
    described = []
    metrics: list[Metric] = []
    predictions = []
    for name, run in by_name.items():
        described.append(_described(name, run))
        metrics += under(_main_metrics(run), run=name)
        if "output" in run.predictions:
            predictions += [row | {"run": name} for row in records(run.predictions)]
    details: Record = {"runs": described, "differences": list(_differences(by_name))}
    if len({run.info["command"] for run in runs}) == 1:
        details |= asdict(report_of(runs[0]).compare(by_name))
    return Results(metrics, predictions, details)


def _described(name: str, run: StoredRun) -> Record:
    """A run's entry in the comparison's run.json."""
    return {
        "name": name,
        "command": run.info["command"].split()[0],
        "command_line": run.info["command_line"],
        "models": {model["fingerprint"]: model["name"] for model in run.models},
        **asdict(summary_of(run)),
    }


def _main_metrics(run: StoredRun) -> Metrics:
    """The curves and scores that the run's study offers for comparisons."""
    report = report_of(run)
    yield Estimate(len(run.metrics)).named("rows")
    for measure, rows in report.curves(run):
        rows = rows.filter([*_ESTIMATE, "layer", "formula"]).dropna(subset="layer")
        depth = rows.layer / _last_layer(run)
        yield from metrics_in(rows.assign(metric="by_layer", measure=measure, depth=depth))
    for measure, rows in report.scores(run):
        yield from metrics_in(rows[_ESTIMATE].assign(metric="share", measure=measure))


def _last_layer(run: StoredRun) -> int:
    """A study that may leave layers out records how many the model has."""
    return run.info["layers"] - 1 if "layers" in run.info else run.metrics.layer.max()


def _differences(runs: Mapping[str, StoredRun]) -> Iterator[str]:
    """Caveats on whatever the runs did not share."""
    if len({run.info["command"] for run in runs.values()}) > 1:
        yield "These are runs of different commands, which measure few things alike."
    if any("seeds" in run.info and "arms" not in run.info for run in runs.values()):
        yield "A grid's cells are named by rule, format, operand digits and training size."
    yield from _differing_settings(runs)
    operands = {_operand_pairs(run) for run in runs.values() if "a" in run.predictions}
    if len(operands) > 1:
        yield "The runs were asked different operands."


def _operand_pairs(run: StoredRun) -> frozenset[tuple[int, int]]:
    return frozenset(zip(run.predictions.a, run.predictions.b, strict=True))


def _differing_settings(runs: Mapping[str, StoredRun]) -> Iterator[str]:
    by_setting: dict[str, dict[str, str]] = {}
    for label, run in runs.items():
        for setting, value in _settings(run).items():
            by_setting.setdefault(setting, {})[label] = _shown(value)
    for setting, by_run in by_setting.items():
        distinct = set(by_run.values())
        if len(distinct) == 1:
            continue
        values = "; ".join(f"{label}: {value}" for label, value in by_run.items())
        # A default depends on the model and preset, and may equal what another run was given.
        if len(distinct - {"default", "auto"}) > 1:
            yield f"The runs differ in {setting} ({values}), so they were not tested alike."
        else:
            yield f"The runs may differ in {setting} ({values})."


def _settings(run: StoredRun) -> Conditions:
    """The settings that choose a run's prompts, or how they are scored."""
    entry = find(run.info["command"])
    settings = {}
    for setting in entry.settings.described():
        if setting.is_compared:
            settings[setting.name] = setting.value_in(run.info["settings"])
    if "chat" in run.info:
        settings["chat"] = run.info["chat"]
    for name, value in _as_run(run).items():
        if name in settings:
            settings[name] = value
    return {**settings, **entry.report.tested_with(run)}


def _as_run(run: StoredRun) -> Conditions:
    """What was asked, where the setting is only a limit or leaves the choice to the study."""
    asked: dict[str, object] = {}
    if dtypes := {model["dtype"] for model in run.models if "dtype" in model}:
        asked["dtype"] = sorted(dtypes)
    if "pairs" in run.info:
        asked["pairs"] = run.info["pairs"]
    elif "a" in run.predictions and "b" in run.predictions:
        asked["pairs"] = len({frozenset(pair) for pair in _operand_pairs(run)})
    if "template" in run.predictions:
        asked["templates"] = sorted(run.predictions.template.dropna().unique())
    if "subset" in run.metrics:
        asked["subset"] = sorted(run.metrics.subset.dropna().unique())
    return asked


def _shown(value: Any) -> str:
    if value in (None, [], ()):
        return "default"
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
