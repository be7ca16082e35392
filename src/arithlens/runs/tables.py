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


# Format 1's columns of numbers. A run lists any others that it has.
_COUNTS = (
    *("n", "layer", "seed", "epoch", "step", "digits", "train_size", "budget", "a_digits"),
    *("b_digits", "column", "trailing_run", "shots", "token", "direction"),
)
_NUMBERS = dict.fromkeys((*_FIGURES, "dose", "depth"), "float64") | dict.fromkeys(_COUNTS, "Int64")
_DTYPES = {"integer": "Int64", "floating": "float64", "mixed-integer-float": "float64"}


def as_text_cell(cell: Any) -> Any:
    """So that a spreadsheet does not take text for a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_metrics(path: Path, metrics: Metrics) -> dict[str, str]:
    """Returns the types of the further columns that hold numbers, for `read_metrics`."""
    rows = [{name: as_text_cell(cell) for name, cell in each.as_row().items()} for each in metrics]
    table = pd.DataFrame(rows, dtype=object)
    # The csv module would leave a lone carriage return bare, and a spreadsheet ends the row there.
    has_return = any("\r" in cell for cell in table.to_numpy().flat if isinstance(cell, str))
    quoting = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    write_text(path, table.to_csv(index=False, quoting=quoting, lineterminator="\n"))
    kinds = {
        name: pd.api.types.infer_dtype(table[name].dropna())
        for name in table.columns.difference(_NUMBERS)
    }
    return {name: _DTYPES[kind] for name, kind in kinds.items() if kind in _DTYPES}


def read_metrics(path: Path, numbers: Mapping[str, str] | None = None) -> pd.DataFrame:
    def unguarded(cell: str) -> str | None:
        return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell or None

    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = filter(None, csv.reader(file, strict=True))
    if short := [number for number, row in enumerate(rows, start=2) if len(row) != len(header)]:
        raise ValueError(f"row {short[0]} does not have a cell for each column")
    table = pd.DataFrame(rows, columns=header, dtype=str).map(unguarded)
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
