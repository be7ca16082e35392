"""Files that a page holds within itself."""

import base64
import csv
import re
from decimal import Decimal
from io import StringIO

from arithlens.report.summary import GAP, Table
from arithlens.runs.tables import as_text_cell

_TYPES = {
    "csv": "text/csv;charset=utf-8",
    "pdf": "application/pdf",
    "png": "image/png",
    "tex": "application/x-tex",
}
_NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?"
_ESTIMATE = re.compile(
    rf"(?P<bound>under |over |≥ ?)?(?P<value>{_NUMBER})(?P<unit>%?)"
    rf"(?: \[(?P<low>{_NUMBER}), (?P<high>{_NUMBER})\])?",
    re.ASCII,
)


def data_uri(content: bytes | str, kind: str) -> str:
    raw = content.encode() if isinstance(content, str) else content
    return f"data:{_TYPES[kind]};base64,{base64.b64encode(raw).decode()}"


def as_csv(table: Table) -> str:
    """Write plain numbers, with shares from 0 to 1. No text starts like a formula."""
    columns: list[list[str]] = []
    for index, name in enumerate(table.header):
        cells = [row[index] for row in table.rows]
        if _holds_numbers(cells, is_first=index == 0):
            columns += _number_columns(name, cells)
        else:
            columns.append(list(map(as_text_cell, [name, *cells])))
    rows = zip(*columns, strict=True)
    text = StringIO()
    csv.writer(text).writerows(rows)
    # Without this mark, Excel reads the minus signs and tokens in another encoding.
    return "\ufeff" + text.getvalue()


def _holds_numbers(cells: list[str], is_first: bool) -> bool:
    """Say whether these are all numbers, or are scores among words such as "within rounding"."""
    estimates = [_ESTIMATE.fullmatch(cell) for cell in cells if cell not in ("", GAP)]
    if all(estimates):
        return True
    # The first column names the rows.
    return not is_first and any(match and (match["unit"] or match["low"]) for match in estimates)


def _number_columns(name: str, cells: list[str]) -> list[list[str]]:
    """Return a column of values, and columns for intervals' ends and for words if there are any."""
    values = []
    lows = []
    highs = []
    notes = []
    for cell in cells:
        match = _ESTIMATE.fullmatch(cell)
        values.append(_plain(match, "value"))
        lows.append(_plain(match, "low"))
        highs.append(_plain(match, "high"))
        if match:
            notes.append((match["bound"] or "").strip())
        else:
            notes.append("" if cell == GAP else as_text_cell(cell))
    columns = [[as_text_cell(name), *values]]
    for ending, column in (("low", lows), ("high", highs), ("note", notes)):
        if any(column):
            columns.append([as_text_cell(f"{name}, {ending}"), *column])
    return columns


def _plain(estimate: re.Match[str] | None, part: str) -> str:
    """Return the estimate's value, low or high as a bare number, or "" if it has none."""
    if not (estimate and estimate[part]):
        return ""
    number = estimate[part].replace(",", "").removeprefix("+")
    return f"{Decimal(number) / 100:f}" if estimate["unit"] else number
