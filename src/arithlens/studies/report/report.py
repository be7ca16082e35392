"""Several runs side by side."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from arithlens.files import Record
from arithlens.report import plots, style
from arithlens.report.summary import (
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
from arithlens.runs.stored import StoredRun
from arithlens.studies.registry import STUDIES

_COLUMNS = 3
_MOST_NAMED = 3
# What the sign study calls two of eval's scores.
_SAME = {f"Correct, {case}": f"a − b correct, {case}" for case in ("a > b", "a < b")}
# Names that comparisons have stored, and what pages show for them.
_RENAMED = {
    "Products correct": "Answers correct",
    "Same-sign donor: nats": "Same-sign source: nats",
}


@dataclass(frozen=True)
class _Contrast:
    measure: str
    clarity: float
    """Above 0 if the intervals do not overlap."""
    text: str


def _shares(run: StoredRun) -> pd.DataFrame:
    rows = select(run.metrics, "share").replace({"measure": _RENAMED})
    shown = set(rows.get("measure", ()))
    return rows.replace({"measure": {own: same for own, same in _SAME.items() if same in shown}})


def _curves(run: StoredRun) -> pd.DataFrame:
    """A measure of a product's step starts with its name, and is shown with its formula."""
    rows = select(run.metrics, "by_layer").replace({"measure": _RENAMED})
    if "formula" not in rows:
        return rows
    measures = [
        measure
        if pd.isna(formula) or measure.startswith(formula)
        else measure.replace(" ", f" = {formula} ", 1)
        for measure, formula in zip(rows.measure, rows.formula, strict=True)
    ]
    return rows.assign(measure=measures)


def summarise(run: StoredRun) -> Summary:
    runs = run.info["runs"]
    names = [each["name"] for each in runs]
    commands = [(each.get("command") or each["command_line"].split()[1]) for each in runs]
    mixed = len(set(commands)) > 1
    header = ["", *(f"{n} ({c})" if mixed else n for n, c in zip(names, commands, strict=True))]
    final = _curves(run)
    final = (
        final[final.depth == final.groupby(["run", "measure"]).depth.transform("max")]
        if len(final)
        else final
    )
    tables = [Table(**table) for table in run.info.get("tables", ())]
    contrasts = list[_Contrast]()
    for title, rows in (("At the deepest layer", final), ("Scores", _shares(run))):
        cells = []
        for measure, some in rows.groupby("measure", sort=False) if len(rows) else ():
            show = percent if title == "Scores" or measure.endswith("accuracy") else decimal
            cells.append([measure, *(show(one(some, some.metric.iloc[0], run=n)) for n in names)])
            contrasts += _contrast(measure, some.dropna(subset="value"), show)
        tables += [Table(f"{title} (95% intervals)", header, cells)] * bool(cells)
    opening = [*run.info.get("findings", ()), _clearest(contrasts, len(runs))]
    tables += [
        Table(f"{each['name']}: {table['title']}", table["header"], table["rows"], brief=False)
        for each in runs
        for table in each["tables"]
    ]
    caveats = dict.fromkeys(caveat for each in runs for caveat in each["caveats"])
    owned = [
        caveat
        if all(caveat in each["caveats"] for each in runs)
        else f"{', '.join(each['name'] for each in runs if caveat in each['caveats'])}: {caveat}"
        for caveat in caveats
    ]
    findings = [f"{each['name']}: {' '.join(each['findings'])}" for each in runs]
    title = "Comparison of " + ", ".join(names)
    folders = zip(runs, run.info["settings"]["runs"], strict=True)
    before = [
        each["command_line"] and f"{each['command_line']} --out {shlex.quote(folder)}"
        for each, folder in folders
    ]
    owned = [*run.info["differences"], *owned]
    question = f"How do these runs compare? {_models(runs, commands)}"
    about_models = dict.fromkeys(text for each in runs for text in each.get("about_models", ()))
    return Summary(
        title,
        [*opening, *findings],
        tables,
        owned,
        commands_before=before,
        question=question,
        about_models=list(about_models),
    )


def _models(runs: list[Record], commands: list[str]) -> str:
    if any("models" not in each for each in runs):
        # Comparisons of 0.3 and before name a run's model only in its title.
        return " ".join(f"{each['name']} is “{each['title']}”." for each in runs)
    named = [
        f"{each['name']} is probe {command} on {', '.join(each['models'].values()) or 'no model'}."
        for each, command in zip(runs, commands, strict=True)
    ]
    weights = {frozenset(each["models"]) for each in runs if each["models"]}
    relation = ["The models differ."] * (len(weights) > 1) or ["The weights are the same."]
    return " ".join(named + relation * (sum(bool(each["models"]) for each in runs) > 1))


def _contrast(measure: str, rows: pd.DataFrame, show: Callable[[Any], str]) -> Iterator[_Contrast]:
    """The gap between the extreme runs' intervals, in their widths so that units drop out."""
    # With --layer, the runs' deepest layers need not be the same one.
    depths = rows.depth.nunique() if "depth" in rows else 0
    controls = tuple(name for entry in STUDIES for name in entry.report.controls)
    if measure.startswith(controls) or len(rows) < 2 or depths > 1:
        return
    ends = extremes(rows)
    bottom, top = ends[0], ends[-1]
    widths = top.high - top.low + bottom.high - bottom.low
    text = (
        f"The runs differ most clearly in “{measure}”: {show(top)} in {top.run}, against "
        f"{show(bottom)} in {bottom.run}."
    )
    if measure.startswith("Probe"):
        text += " Read that beside the controls below."
    yield _Contrast(measure, (top.low - bottom.high) / (widths or 1), text)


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
    names = [each["name"] for each in run.info["runs"]]
    labels = {name: f"{index}. {style.shorten(name, 36)}" for index, name in enumerate(names, 1)}
    if len(curves := _curves(run)):
        measures = list(curves.measure.unique())
        columns = min(_COLUMNS, len(measures))
        lines = -(-len(measures) // columns)
        figure = Figure(figsize=(8.4, 0.5 + 2.4 * lines + 0.1 * len(names)))
        for place, measure in enumerate(measures, start=1):
            axes = figure.add_subplot(lines, columns, place)
            for name, rows in curves[curves.measure == measure].groupby("run", sort=False):
                colour, marker = style.look(names.index(name))
                line = {"marker": marker, "markersize": 2.5, "label": labels[name]}
                plots.band(axes, rows.depth, rows, colour, len(names), **line)
            title, _, unit = measure.rpartition(": ")
            lines_of_title = "\n".join(style.shorten(part, 30) for part in title.split(" = ", 1))
            axes.set(title=lines_of_title, xlabel="Relative depth", xlim=(-0.02, 1.02))
            axes.set_ylabel(unit[0].upper() + unit[1:])
            if unit == "accuracy":
                style.share_axis(axes, "Accuracy")
            elif unit == "AUROC":
                axes.set_ylim(-0.02, 1.02)
        style.legend_below(figure, 2)
        yield Picture(
            "depth",
            "Depth 0 is the input to the first block and 1 the output of the last, so that models "
            "of different sizes line up. Bands are 95% intervals.",
            figure,
        )
    if len(scores := _shares(run)):
        measures = list(scores.measure.unique())
        figure = Figure(figsize=(7.2, 1.2 + min(30, 0.16 * len(measures) * (1 + len(names)))))
        axes = figure.subplots()
        series = {
            labels[n]: [one(scores, "share", run=n, measure=m) for m in measures] for n in names
        }
        plots.bars(
            axes, [style.shorten(measure, 44) for measure in measures], series, "Share of prompts"
        )
        style.legend_below(figure, 2)
        yield Picture("scores", "Each run's main scores, with 95% intervals.", figure)


REPORT = Report(summarise, draw)
