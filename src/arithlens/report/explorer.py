"""The data behind a page's prompt explorer."""

from typing import Any

import pandas as pd

from arithlens.files import Record
from arithlens.report.answer_order import expected_as_written
from arithlens.report.summary import plain_number
from arithlens.runs.stored import StoredRun
from arithlens.runs.tables import records

MOST_ROWS = 20_000
_LONGEST_TEXT = 1000
_MOST_CHOICES = 100
_ALWAYS_OFFERED = ("outcome", "template")
# These have a place of their own in a row, or only say how the rows were split.
_PLACED = {"prompt", "source", "output", "expected", "a", "b", "group", "fold"}
# What a row says of its own prompt, by the name that it is shown under. These are never filters.
_FIELDS = {
    "parsed": "read as",
    "usual_expected": "expected, in the usual order",
    "source_answer": "the source's answer",
    "values": "the step's value, base → source",
    "answers": "answer, base → source",
    "source_readout": "the source's readout",
}
_BASE_AND_SOURCE = ("values", "answers")
# A column of lists with such an ending has a value for each layer.
_BY_LAYER = {"_scores": " score", "_margins": " margin", "_labels": ""}


def explorer_data(run: StoredRun) -> Record | None:
    """Every column is a filter, a field of each row, a constant or a curve.

    Numbers go as text, since JavaScript would round long ones.
    """
    if not {"output", "label"} & set(run.predictions):
        return None
    table = _shown(run)
    rows = records(table)
    curves = {
        name: name.removesuffix(ending).capitalize() + word
        for name in table
        for ending, word in _BY_LAYER.items()
        if name.endswith(ending)
    }
    names = [name for name in table if name not in _PLACED and name not in curves]
    names.sort(key=lambda name: name not in _ALWAYS_OFFERED)
    texts = {name: [_field(row, name) for row in rows] for name in names}
    filters: dict[str, list[str]] = {}
    constants: dict[str, str] = {}
    fields: list[str] = []
    for name in names:
        choices = list(dict.fromkeys(texts[name]))
        if not any(choices):
            continue
        if name in _FIELDS or len(choices) > _MOST_CHOICES or _is_measured(rows, name):
            fields.append(name)
        elif len(choices) > 1 or name in _ALWAYS_OFFERED:
            filters[name] = choices
        else:
            constants[name] = choices[0]
    return {
        "total": len(run.predictions),
        "columns": [
            name for name in ("prompt", "source", "output", "expected") if _has(table, name)
        ],
        "filters": filters,
        "constants": constants,
        "fields": [_FIELDS.get(name, name) for name in fields],
        "curves": [f"{title} by layer" for title in curves.values()],
        "rows": [
            {
                **{name: _text(row.get(name)) for name in ("prompt", "source", "output", "a", "b")},
                "expected": _text(row.get("expected", row.get("label"))),
                "in": [choices.index(texts[name][index]) for name, choices in filters.items()],
                "fields": [texts[name][index] for name in fields],
                "curves": [_curve(row, name) for name in curves],
            }
            for index, row in enumerate(rows)
        ],
    }


def _shown(run: StoredRun) -> pd.DataFrame:
    table = run.predictions
    if "scored" in table:
        table = table.assign(scored=table.scored.map({True: "yes", False: "no"}))
    written = expected_as_written(run)
    if len(written):
        expected = table.expected.astype(object)
        is_reversed = table.index.isin(written.index)
        table = table.assign(
            expected=expected.mask(is_reversed, written), usual_expected=expected.where(is_reversed)
        )
    if len(table) > MOST_ROWS:
        table = table.sample(MOST_ROWS, random_state=0).sort_index()
    return table


def _has(table: pd.DataFrame, column: str) -> bool:
    names = ["expected", "label"] if column == "expected" else [column]
    return bool(table.filter(names).notna().any(axis=None))


def _is_measured(rows: list[Record], name: str) -> bool:
    """A measurement has many digits, unlike a setting such as a dose."""
    return any(
        isinstance(value, list) or (isinstance(value, float) and float(f"{value:.6g}") != value)
        for value in (row[name] for row in rows)
    )


def _field(row: Record, name: str) -> str:
    value = row[name]
    if name == "parsed" and str(value) == str(row["output"]).strip():
        return ""
    if isinstance(value, list):
        joint = " → " if name in _BASE_AND_SOURCE else ", "
        return _text(joint.join(map(_text, value)))
    return _text(value)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return plain_number(value, digits=4)
    text = "" if value is None else str(value)
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} … {text[-half:]}"


def _curve(row: Record, name: str) -> list[Any]:
    """Numbers, or the class that each layer's probe chose."""
    values = row[name] or ()
    if name.endswith("_labels"):
        return list(map(_text, values))
    return [float(plain_number(v)) if isinstance(v, float) else v for v in values]
