"""Several runs side by side."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithlens.files import Record
from arithlens.report import plots, style
from arithlens.report.summary import (
    GAP,
    Picture,
    Report,
    Summary,
    Table,
    decimal,
    extremes,
    listed,
    one,
    percent,
    select,
)
from arithlens.report.wording import capitalised
from arithlens.runs.stored import StoredRun
from arithlens.studies.registry import STUDIES

_COLUMNS = 3
_MOST_NAMED = 3
# What the sign study calls two of eval's scores.
_SAME = {f"Correct, {case}": f"a − b correct, {case}" for case in ("a > b", "a < b")}
# A curve that pages show under another name than the stored one.
_SHOWN_AS = {"Same-sign donor: nats": "Same-sign source: nats"}


@dataclass(frozen=True)
class _Contrast:
    measure: str
    clarity: float
    """Above 0 if the intervals do not overlap."""
    text: str


def _shares(run: StoredRun) -> pd.DataFrame:
    """The single scores, with those that two studies name differently under one name."""
    rows = select(run.metrics, "share")
    if rows.empty:
        return rows
    measures = set(rows.measure)
    merged = {name: same for name, same in _SAME.items() if same in measures}
    return rows.replace({"measure": merged})


def _curves(run: StoredRun) -> pd.DataFrame:
    """The scores by layer, under the names that the page shows."""
    rows = select(run.metrics, "by_layer").replace({"measure": _SHOWN_AS})
    if "formula" not in rows:
        return rows
    return rows.assign(measure=list(map(_with_formula, rows.measure, rows.formula)))


def _with_formula(measure: str, formula: Any) -> str:
    """A measure of a product's step starts with the step's name, which its formula then follows."""
    if pd.isna(formula) or measure.startswith(formula):
        return measure
    return measure.replace(" ", f" = {formula} ", 1)


def _at_deepest_layer(curves: pd.DataFrame) -> pd.DataFrame:
    if curves.empty:
        return curves
    return curves[curves.depth == curves.groupby(["run", "measure"]).depth.transform("max")]


def summarise(run: StoredRun) -> Summary:
    compared = run.info["runs"]
    names = [entry["name"] for entry in compared]
    # A study has findings and tables of its own only if all the runs are of that study.
    opening = list(run.info.get("findings", ()))
    tables = [Table(**table) for table in run.info.get("tables", ())]

    contrasts: list[_Contrast] = []
    sections = {"At the deepest layer": _at_deepest_layer(_curves(run)), "Scores": _shares(run)}
    for title, rows in sections.items():
        if not rows.empty:
            tables.append(_side_by_side(title, rows, compared))
            for measure, of_measure in rows.groupby("measure", sort=False):
                contrasts += _contrast(measure, of_measure)
    opening.append(_clearest(contrasts, len(compared)))

    findings = []
    about_models = []
    for entry in compared:
        findings.append(f"{entry['name']}: {' '.join(entry['findings'])}")
        about_models += entry["about_models"]
        for table in entry["tables"]:
            title = f"{entry['name']}: {table['title']}"
            tables.append(Table(title, table["header"], table["rows"], brief=False))
    return Summary(
        title=f"Comparison of {', '.join(names)}",
        findings=[*opening, *findings],
        tables=tables,
        caveats=[*run.info["differences"], *_caveats(compared)],
        commands_before=list(map(_command_line, compared, run.info["settings"]["runs"])),
        question=f"How do these runs compare? {_subjects(compared)}",
        about_models=list(dict.fromkeys(about_models)),
    )


def _side_by_side(title: str, rows: pd.DataFrame, compared: list[Record]) -> Table:
    """A row for each measure, and a column for each run."""
    are_mixed = len({entry["command"] for entry in compared}) > 1
    header = [""]
    for entry in compared:
        header.append(f"{entry['name']} ({entry['command']})" if are_mixed else entry["name"])
    cells = []
    for measure, of_measure in rows.groupby("measure", sort=False):
        metric = of_measure.metric.iloc[0]
        scores = [one(of_measure, metric, run=entry["name"]) for entry in compared]
        cells.append([measure, *map(_shown, scores)])
    return Table(f"{title} (95% intervals)", header, cells)


def _shown(row: Any) -> str:
    if row is None:
        return GAP
    is_share = row.metric == "share" or row.measure.endswith("accuracy")
    return percent(row) if is_share else decimal(row)


def _caveats(compared: list[Record]) -> Iterator[str]:
    """Each caveat once, after the names of its runs unless they all have it."""
    owners: dict[str, list[str]] = {}
    for entry in compared:
        for caveat in dict.fromkeys(entry["caveats"]):
            owners.setdefault(caveat, []).append(entry["name"])
    for caveat, names in owners.items():
        yield caveat if len(names) == len(compared) else f"{', '.join(names)}: {caveat}"


def _command_line(entry: Record, folder: str) -> str:
    """The command that makes a compared run in its folder. Empty if none would."""
    if not entry["command_line"]:
        return ""
    return f"{entry['command_line']} --out {shlex.quote(folder)}"


def _subjects(compared: list[Record]) -> str:
    """Which study each run is, on which models, and whether those are the same."""
    sentences = []
    fingerprints = []
    for entry in compared:
        text = f"{entry['name']} is probe {entry['command']}"
        if entry["models"]:
            text += f" on {', '.join(entry['models'].values())}"
            fingerprints.append(frozenset(entry["models"]))
        sentences.append(f"{text}.")
    if len(set(fingerprints)) > 1:
        sentences.append("The models differ.")
    elif len(fingerprints) > 1:
        sentences.append("The weights are the same.")
    return " ".join(sentences)


def _contrast(measure: str, rows: pd.DataFrame) -> Iterator[_Contrast]:
    """The gap between the extreme runs' intervals, in their widths so that units drop out."""
    rows = rows.dropna(subset="value")
    # With --layer, the runs' deepest layers need not be the same one.
    depths = rows.depth.nunique() if "depth" in rows else 0
    if _is_control(measure) or len(rows) < 2 or depths > 1:
        return
    ends = extremes(rows)
    bottom, top = ends[0], ends[-1]
    widths = top.high - top.low + bottom.high - bottom.low
    text = (
        f"The runs differ most clearly in “{measure}”: {_shown(top)} in {top.run}, against "
        f"{_shown(bottom)} in {bottom.run}."
    )
    if measure.startswith("Probe"):
        text += " Read that beside the controls below."
    yield _Contrast(measure, (top.low - bottom.high) / (widths or 1), text)


def _is_control(measure: str) -> bool:
    return any(measure.startswith(entry.report.controls) for entry in STUDIES)


def _clearest(contrasts: list[_Contrast], runs: int) -> str:
    if not contrasts:
        return f"These {runs} runs share no score that could be compared, so each stands alone."
    clearest = max(contrasts, key=lambda contrast: contrast.clarity)
    if clearest.clarity > 0:
        return clearest.text
    if len(contrasts) > _MOST_NAMED:
        return f"The runs' intervals overlap on all {len(contrasts)} main scores that they share."
    shared = listed([f"“{contrast.measure}”" for contrast in contrasts])
    return f"The runs could be compared only on {shared}, where their intervals overlap."


def draw(run: StoredRun) -> Iterator[Picture]:
    labels = {}
    for number, entry in enumerate(run.info["runs"], start=1):
        labels[entry["name"]] = f"{number}. {style.shorten(entry['name'], 36)}"
    if len(curves := _curves(run)):
        yield _depth_picture(curves, labels)
    if len(scores := _shares(run)):
        yield _scores_picture(scores, labels)


def _depth_picture(curves: pd.DataFrame, labels: dict[str, str]) -> Picture:
    """A panel for each measure. `labels` has each run's label in the legend, by its name."""
    measures = list(curves.measure.unique())
    columns = min(_COLUMNS, len(measures))
    lines = math.ceil(len(measures) / columns)
    figure = Figure(figsize=(8.4, 0.5 + 2.4 * lines + 0.1 * len(labels)))
    for place, measure in enumerate(measures, start=1):
        axes = figure.add_subplot(lines, columns, place)
        for name, rows in curves[curves.measure == measure].groupby("run", sort=False):
            colour, marker = style.look(list(labels).index(name))
            line = {"marker": marker, "markersize": 2.5, "label": labels[name]}
            plots.band(axes, rows.depth, rows, colour, len(labels), **line)
        _label_panel(axes, measure)
    style.legend_below(figure, 2)
    return Picture(
        "depth",
        "Depth 0 is the input to the first block and 1 the output of the last, so that models "
        "of different sizes line up. Bands are 95% intervals.",
        figure,
    )


def _label_panel(axes: Axes, measure: str) -> None:
    title, _, unit = measure.rpartition(": ")
    lines_of_title = "\n".join(style.shorten(part, 30) for part in title.split(" = ", 1))
    axes.set(title=lines_of_title, xlabel="Relative depth", xlim=(-0.02, 1.02))
    axes.set_ylabel(capitalised(unit))
    if unit == "accuracy":
        style.share_axis(axes, "Accuracy")
    elif unit == "AUROC":
        axes.set_ylim(-0.02, 1.02)


def _scores_picture(scores: pd.DataFrame, labels: dict[str, str]) -> Picture:
    measures = list(scores.measure.unique())
    series = {}
    for name, label in labels.items():
        series[label] = [one(scores, "share", run=name, measure=measure) for measure in measures]
    figure = Figure(figsize=(7.2, 1.2 + min(30, 0.16 * len(measures) * (1 + len(labels)))))
    categories = [style.shorten(measure, 44) for measure in measures]
    plots.bars(figure.subplots(), categories, series, "Share of prompts")
    style.legend_below(figure, 2)
    return Picture("scores", "Each run's main scores, with 95% intervals.", figure)


REPORT = Report(summarise, draw)
