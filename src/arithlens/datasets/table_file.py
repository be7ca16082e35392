"""Reading a user's table from CSV, TSV, JSON Lines or JSON."""

import csv
import hashlib
import json
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO, StringIO, TextIOWrapper
from itertools import islice, product
from pathlib import Path
from typing import Any

from arithlens.datasets.json_records import JsonLiteral, JsonObject, json_records
from arithlens.errors import ArithlensError

MOST_BYTES = 100_000_000
MOST_ROWS = 100_000
_HEADER_WITHIN = 20
_MOST_LISTED = 30
_NOT_TEXT = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".parquet")
# Unlike a wide digit or a ligature, these change what a label means: 10² is not 102.
_MEANINGFUL = ("<super>", "<sub>", "<fraction>", "<circle>")

Row = tuple[str, dict[str, str]]
"""Where in the file it is, and its cells by column."""


class _Nested(str):
    """A JSON list or object, which can only be a group."""


@dataclass(frozen=True)
class TableFile:
    rows: list[Row]
    is_json: bool
    sha256: str
    """Of the very bytes that these rows came from."""


def read_table(path: Path, wanted: Sequence[str], advice: str) -> TableFile:
    """`wanted` are columns, as `column_name` spells them. `advice` is for a file that lacks one."""
    stored = _bytes_of(path)
    content = _text_of(stored, path)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    if not content.strip():
        raise ArithlensError(f"{path} is empty.")
    if is_json:
        rows = _json_rows(content, wanted, advice)
    else:
        rows = list(islice(_delimited_rows(content, wanted, advice), MOST_ROWS + 1))
    if not 0 < len(rows) <= MOST_ROWS:
        raise ArithlensError(f"{path} must have from 1 to {MOST_ROWS:,} rows of data.")
    return TableFile(rows, is_json, hashlib.sha256(stored).hexdigest())


def frame_rows(frame: Any, wanted: Sequence[str], advice: str) -> list[Row]:
    """A DataFrame's rows as a file's would be. They are named by its index."""
    names = [column_name(str(name)) for name in frame.columns]
    for name in wanted:
        if names.count(name) != 1:
            raise ArithlensError(
                f"The table needs one column {name!r}, and has {_listed(names)}. {advice}"
            )
    if not 0 < len(frame) <= MOST_ROWS:
        raise ArithlensError(f"The table must have from 1 to {MOST_ROWS:,} rows.")

    values_by_row = frame.astype(object).to_numpy().tolist()
    gaps_by_row = frame.isna().to_numpy()
    rows = []
    for label, values, gaps in zip(frame.index, values_by_row, gaps_by_row, strict=True):
        cells = {}
        for name, value, is_missing in zip(names, values, gaps, strict=True):
            if not is_missing:
                cells[name] = _frame_cell(value)
        rows.append((f"row {label}", cells))
    return rows


def _frame_cell(value: Any) -> str:
    is_nested = isinstance(value, list | tuple | dict | set) or getattr(value, "ndim", 0) > 0
    return _Nested(value) if is_nested else str(value)


def filled_columns(
    name: object, rows: Sequence[Row], wanted: Sequence[str], group: str | None
) -> tuple[list[list[str]], list[str] | None]:
    """The cells of each of `wanted`, and the groups. By default they are in a column "group"."""
    if not group and any("group" in cells for _, cells in rows):
        group = "group"
    required = [column for column in (*wanted, group) if column]
    for (place, cells), column in product(rows, required):
        if not cells.get(column, "").strip():
            raise ArithlensError(
                f"{name}, {place}: {column!r} is missing. Fill it in or delete the row."
            )
        if column in wanted and isinstance(cells[column], _Nested):
            raise ArithlensError(
                f"{name}, {place}: {column!r} is a list or an object. Give it one value."
            )
    groups = [tidy(cells[group]) for _, cells in rows] if group else None
    by_column = []
    for column in wanted:
        by_column.append([cells[column] for _, cells in rows])
    return by_column, groups


def tidy(name: str) -> str:
    """Names that look alike are alike. Prompts are never tidied."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", "".join(map(_usual_form, name)))
    return " ".join(name.split())


def _usual_form(character: str) -> str:
    is_meaningful = unicodedata.decomposition(character).startswith(_MEANINGFUL)
    return character if is_meaningful else unicodedata.normalize("NFKC", character)


def column_name(heading: str) -> str:
    return tidy(heading).casefold()


def _bytes_of(path: Path) -> bytes:
    if not path.is_file():
        raise ArithlensError(f"{path} is not a file. Give a CSV, TSV or JSON file.")
    if path.suffix.lower() in _NOT_TEXT:
        raise ArithlensError(f'{path} is not a text file: save it as CSV ("CSV UTF-8").')
    if path.stat().st_size > MOST_BYTES:
        raise ArithlensError(f"{path} is larger than {MOST_BYTES // 10**6} MB. Use a sample of it.")
    return path.read_bytes()


def _text_of(stored: bytes, path: Path) -> str:
    try:
        content = TextIOWrapper(BytesIO(stored), "utf-8-sig").read()
    except UnicodeDecodeError:
        content = "\0"
    if "\0" in content:
        raise ArithlensError(f'{path} is not UTF-8 text: save it as CSV ("CSV UTF-8").')
    return content


def _json_rows(content: str, wanted: Sequence[str], advice: str) -> list[Row]:
    def is_record(item: JsonObject) -> bool:
        return set(wanted) <= set(map(column_name, item))

    rows = []
    header: dict[str, None] = {}
    for place, record in islice(json_records(content, is_record), MOST_ROWS + 1):
        names = list(map(column_name, record))
        _require_distinct(names, wanted)
        header |= dict.fromkeys(names)
        cells = {}
        for name, value in zip(names, record.values(), strict=True):
            if value is not None:
                cells[name] = _json_cell(value)
        rows.append((place, cells))
    if rows and not header.keys() >= set(wanted):
        raise _lacking(wanted, list(header), "its records have", advice)
    if len(rows) == 1 and all(isinstance(rows[0][1].get(name), _Nested) for name in wanted):
        raise ArithlensError(
            "The file holds whole columns, and not a record for each row. From pandas, save it "
            "with to_json(orient='records')."
        )
    return rows


def _json_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _json_cell(value[0])
    if isinstance(value, bool):
        return JsonLiteral(str(value).lower())
    if isinstance(value, str):
        return value
    return _Nested(json.dumps(value, ensure_ascii=False, sort_keys=True)) if value else ""


def _delimited_rows(content: str, wanted: Sequence[str], advice: str) -> Iterator[Row]:
    delimiter, start, header = _find_header(content, wanted, advice)
    _require_distinct(header, wanted)
    number = 0
    try:
        rows = csv.reader(StringIO(content), delimiter=delimiter, strict=True)
        for number, cells in enumerate(rows, start=1):
            if number <= start or not "".join(cells).strip():
                continue
            if "".join(cells[len(header) :]).strip():
                raise ArithlensError(
                    f"Row {number} has more cells than the header. Put text that holds "
                    f"{delimiter!r} in double quotes."
                )
            if list(map(column_name, cells)) != header:
                yield f"row {number}", dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise ArithlensError(
            f"Row {number + 1} cannot be read ({error}). Check its length and its double quotes."
        ) from error


def _find_header(content: str, wanted: Sequence[str], advice: str) -> tuple[str, int, list[str]]:
    """The delimiter under which an early row names the wanted columns, that row, and its names."""

    def likeness(names: list[str]) -> tuple[int, int]:
        """How many of the wanted columns a row names, and then how many cells it has."""
        return len(set(wanted) & set(names)), len(names)

    closest: list[str] = []
    for delimiter in ",;\t|":
        rows = csv.reader(StringIO(content[: csv.field_size_limit()]), delimiter=delimiter)
        for number, cells in enumerate(islice(rows, _HEADER_WITHIN), start=1):
            names = list(map(column_name, cells))
            if set(wanted) <= set(names):
                return delimiter, number, names
            closest = max(closest, names, key=likeness)
    raise _lacking(wanted, closest, "its header seems to be", advice)


def _require_distinct(header: Sequence[str], wanted: Sequence[str]) -> None:
    for name in (*wanted, "group"):
        if header.count(name) > 1:
            raise ArithlensError(f"Two columns are named {name!r}. Rename one.")


def _lacking(wanted: Sequence[str], header: list[str], has: str, advice: str) -> ArithlensError:
    missing = _listed([name for name in wanted if name not in header])
    return ArithlensError(f"The file has no column {missing}; {has} {_listed(header)}. {advice}")


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:_MOST_LISTED]) or "none"
    more = len(names) - _MOST_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown
