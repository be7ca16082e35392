"""metrics.csv and predictions.jsonl."""

import csv
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from arithlens.files import Record, write_text
from arithlens.stats.metrics import Metric, Metrics

_FIGURES = ["value", "low", "high"]
# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[-=+@\t\r]")


# The types of the usual columns of numbers. A run lists any others that it has.
_FLOATS = (*_FIGURES, "dose", "depth")
_INTEGERS = (
    "n",
    "layer",
    "seed",
    "epoch",
    "step",
    "digits",
    "train_size",
    "budget",
    "a_digits",
    "b_digits",
    "column",
    "trailing_run",
    "shots",
    "token",
    "direction",
)
_NUMBERS = dict.fromkeys(_FLOATS, "float64") | dict.fromkeys(_INTEGERS, "Int64")
_DTYPES = {"integer": "Int64", "floating": "float64", "mixed-integer-float": "float64"}


def as_text_cell(cell: Any) -> Any:
    """The cell, with an apostrophe first if a spreadsheet would take it for a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _from_text_cell(cell: str) -> str | None:
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell or None


def write_metrics(path: Path, metrics: Metrics) -> dict[str, str]:
    """Write the table, and return the types of its further columns of numbers."""
    rows = []
    for metric in metrics:
        rows.append({name: as_text_cell(cell) for name, cell in metric.as_row().items()})
    table = pd.DataFrame(rows, dtype=object)
    # The csv module would leave a lone carriage return bare, and a spreadsheet ends the row there.
    has_return = any("\r" in cell for cell in table.to_numpy().flat if isinstance(cell, str))
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    write_text(path, table.to_csv(index=False, quoting=quoting, lineterminator="\n"))
    return _further_numbers(table)


def _further_numbers(table: pd.DataFrame) -> dict[str, str]:
    dtypes = {}
    for name in table.columns.difference(_NUMBERS):
        kind = pd.api.types.infer_dtype(table[name].dropna())
        if kind in _DTYPES:
            dtypes[name] = _DTYPES[kind]
    return dtypes


def read_metrics(path: Path, numbers: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Read the table. `numbers` is what `write_metrics` returned for it."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = [row for row in csv.reader(file, strict=True) if row]
    for number, row in enumerate(rows, start=2):
        if len(row) != len(header):
            raise ValueError(f"row {number} does not have a cell for each column")
    table = pd.DataFrame(rows, columns=header, dtype=str).map(_from_text_cell)
    if missing := {"metric", "n", *_FIGURES} - set(table):
        raise ValueError(f"it has no column {min(missing)!r}")
    for column, dtype in {**_NUMBERS, **(numbers or {})}.items():
        if column in table:
            table[column] = table[column].astype(float).astype(dtype)
    return table


def write_predictions(path: Path, rows: Iterable[Record]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def read_predictions(path: Path) -> pd.DataFrame:
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    table = pd.DataFrame(rows, dtype=object)
    # An integer column with gaps stays as Python objects: floats would round long answers.
    exact = [name for name in table if name == "parsed" or _is_integers_with_gaps(table[name])]
    return table.infer_objects().assign(**{name: table[name] for name in exact})


def _is_integers_with_gaps(column: pd.Series) -> bool:
    return column.hasnans and pd.api.types.infer_dtype(column) == "integer"


def records(table: pd.DataFrame) -> list[Record]:
    """Rows as plain Python values, with None for a gap."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def metrics_in(table: pd.DataFrame) -> list[Metric]:
    return list(map(Metric.of, records(table)))
