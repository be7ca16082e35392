"""Reading a user's prompts and labels from CSV, TSV or JSON Lines."""

import csv
import json
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from pathlib import Path

from arithlens.errors import ArithlensError

MOST_BYTES, MOST_ROWS = 100_000_000, 100_000
_HEADER_WITHIN = 20

Record = tuple[str, dict[str, str]]
"""Where in the file it is, and its cells by column."""


@dataclass(frozen=True)
class Labelled:
    places: list[str]
    """Such as "row 7", counted as a spreadsheet does."""
    prompts: list[str]
    labels: list[str]
    groups: list[str] | None


def read_labelled(path: Path, text: str, label: str, group: str | None) -> Labelled:
    """With `group` None, a column named "group" is used if there is one."""
    wanted = [_name(text), _name(label)] + ([_name(group)] if group else [])
    content = _content(path)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    records = list(
        islice(_json_lines(content) if is_json else _table(content, wanted), MOST_ROWS + 1)
    )
    if not 0 < len(records) <= MOST_ROWS:
        raise ArithlensError(f"{path} must have from 1 to {MOST_ROWS:,} rows of data.")
    if not group and any("group" in cells for _, cells in records):
        wanted.append("group")
    for place, cells in records:
        for column in wanted:
            if not cells.get(column, "").strip():
                raise ArithlensError(
                    f"{path}, {place}: {column!r} is missing. Fill it in or delete the row; "
                    "--text, --label and --group name other columns."
                )
    prompts, labels, *groups = ([cells[column] for _, cells in records] for column in wanted)
    return Labelled(
        [place for place, _ in records],
        prompts,
        list(map(_tidy, labels)),
        list(map(_tidy, groups[0])) if groups else None,
    )


def _tidy(name: str) -> str:
    """Names that look alike are alike. Prompts are never tidied."""
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _name(heading: str) -> str:
    return _tidy(heading).casefold()


def _content(path: Path) -> str:
    if not path.is_file():
        raise ArithlensError(f"{path} is not a file. Give a CSV, TSV or JSON Lines file.")
    if path.stat().st_size > MOST_BYTES:
        raise ArithlensError(f"{path} is larger than {MOST_BYTES // 10**6} MB. Use a sample of it.")
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        content = "\0"
    if "\0" in content:
        raise ArithlensError(f'{path} is not UTF-8 text. Save it again as "CSV UTF-8".')
    return content


def _json_lines(content: str) -> Iterator[Record]:
    for number, line in enumerate(content.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            # Numbers keep their spelling, as they do in a CSV file.
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=str)
            json.dumps(record, ensure_ascii=False).encode()  # Half an escaped emoji is not text.
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise ArithlensError(
                f"Line {number} is not a valid JSON object. JSON Lines has one per line."
            )
        cells = {
            _name(key): value for key, value in record.items() if isinstance(value, str | bool)
        }
        yield (
            f"line {number}",
            {k: v if isinstance(v, str) else str(v).lower() for k, v in cells.items()},
        )


def _table(content: str, wanted: Sequence[str]) -> Iterator[Record]:
    delimiter, start, header = _find_header(content, wanted)
    if twice := [name for name in (*wanted, "group") if header.count(name) > 1]:
        raise ArithlensError(f"Two columns are named {twice[0]!r}. Rename one.")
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
            if list(map(_name, cells)) != header:
                yield f"row {number}", dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise ArithlensError(
            f"Row {number + 1} cannot be read ({error}). Check its length and its double quotes."
        ) from error


def _find_header(content: str, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter under which an early row names the wanted columns, that row, and its names."""
    closest: list[str] = []
    for delimiter in ",;\t|":
        rows = csv.reader(StringIO(content[: csv.field_size_limit()]), delimiter=delimiter)
        for number, cells in enumerate(islice(rows, _HEADER_WITHIN), start=1):
            names = list(map(_name, cells))
            if set(wanted) <= set(names):
                return delimiter, number, names
            closest = max(closest, names, key=lambda row: (len(set(wanted) & set(row)), len(row)))
    missing = ", ".join(repr(name) for name in wanted if name not in closest)
    raise ArithlensError(
        f"The file has no column {missing}; its header seems to be {closest[:10]}. Name the "
        "columns with --text, --label and --group."
    )
