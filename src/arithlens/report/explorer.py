"""The data behind a page's prompt explorer."""

import math
from dataclasses import dataclass, field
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
_HEADINGS = ("prompt", "source", "output", "expected")
_SHOWN_AS_TEXT = ("prompt", "source", "output", "a", "b")
# These have a place of their own in a row, or only say how the rows were split.
_PLACED = {*_HEADINGS, *_SHOWN_AS_TEXT, "group", "fold"}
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
# A column of lists with such an ending has a value for each layer. Its title ends in these words.
_BY_LAYER = {"_scores": "score by layer", "_margins": "margin by layer", "_labels": "by layer"}


@dataclass
class _Roles:
    """What becomes of each column that has no place of its own in a row."""

    filters: dict[str, list[str]] = field(default_factory=dict)
    """The columns with a few values, and the choices of each."""
    constants: dict[str, str] = field(default_factory=dict)
    """The columns with one value, which is given once, above the rows."""
    fields: list[str] = field(default_factory=list)
    """The other columns, which each row lists."""


def explorer_data(run: StoredRun) -> Record | None:
    """Return what explorer.js shows, or None if the predictions have no outputs or labels.

    Every column is a filter, a field of each row, a constant or a curve. Numbers outside curves go
    as text, since JavaScript would round long ones.
    """
    if "output" not in run.predictions and "label" not in run.predictions:
        return None
    table = _shown(run)
    rows = records(table)
    curves = _curve_titles(table)
    names = [name for name in table if name not in _PLACED and name not in curves]
    # The sort is stable, so it only brings these to the front.
    names.sort(key=lambda name: name not in _ALWAYS_OFFERED)
    texts = {name: [_field(row, name) for row in rows] for name in names}
    roles = _roles(rows, texts)

    shown_rows = []
    for index, row in enumerate(rows):
        shown: Record = {name: _text(row.get(name)) for name in _SHOWN_AS_TEXT}
        shown["expected"] = _text(row.get("expected", row.get("label")))
        # For each filter, which of its choices the row is in.
        shown["in"] = [choices.index(texts[name][index]) for name, choices in roles.filters.items()]
        shown["fields"] = [texts[name][index] for name in roles.fields]
        shown["curves"] = [_curve(row, name) for name in curves]
        shown_rows.append(shown)
    return {
        "total": len(run.predictions),
        "columns": [name for name in _HEADINGS if _has_values(table, name)],
        "filters": roles.filters,
        "constants": roles.constants,
        "fields": [_FIELDS.get(name, name) for name in roles.fields],
        "curves": list(curves.values()),
        "rows": shown_rows,
    }


def _curve_titles(table: pd.DataFrame) -> dict[str, str]:
    """Return the title of each column that has a value for every layer."""
    titles = {}
    for name in table:
        for ending, words in _BY_LAYER.items():
            if name.endswith(ending):
                titles[name] = f"{name.removesuffix(ending).capitalize()} {words}"
    return titles


def _roles(rows: list[Record], texts: dict[str, list[str]]) -> _Roles:
    """Sort the columns of `texts`, which has each one's text in every row. Empty ones get none."""
    roles = _Roles()
    for name, column in texts.items():
        choices = list(dict.fromkeys(column))
        if not any(choices):
            continue
        if name in _FIELDS or len(choices) > _MOST_CHOICES or _is_measured(rows, name):
            roles.fields.append(name)
        elif len(choices) > 1 or name in _ALWAYS_OFFERED:
            roles.filters[name] = choices
        else:
            roles.constants[name] = choices[0]
    return roles


def _shown(run: StoredRun) -> pd.DataFrame:
    """Return at most `MOST_ROWS` predictions, with `expected` in the order that outputs have."""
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


def _has_values(table: pd.DataFrame, column: str) -> bool:
    names = ["expected", "label"] if column == "expected" else [column]
    return bool(table.filter(names).notna().any(axis=None))


def _is_measured(rows: list[Record], name: str) -> bool:
    """Say whether the column is measured. Those have many digits, unlike a setting like a dose."""
    for row in rows:
        value = row[name]
        has_many_digits = isinstance(value, float) and float(f"{value:.6g}") != value
        if has_many_digits or isinstance(value, list):
            return True
    return False


def _field(row: Record, name: str) -> str:
    value = row[name]
    if name == "parsed" and str(value) == str(row["output"]).strip():
        # It would only repeat the output.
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
    """Return a number for each layer, or the class that each layer's probe chose."""
    values = row[name] or ()
    if name.endswith("_labels"):
        return [_text(value) for value in values]
    return [_rounded(value) if isinstance(value, float) else value for value in values]


def _rounded(number: float) -> float | None:
    # JSON has no NaN or infinity, and a browser would refuse all the data for one of them.
    return float(plain_number(number)) if math.isfinite(number) else None
