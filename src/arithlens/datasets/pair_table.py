"""A user's table of pairs: a base, a source, and an answer for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arithlens.datasets.pairs import Pair, Side
from arithlens.datasets.table_file import Row, filled_columns, frame_rows, read_table
from arithlens.errors import ArithlensError
from arithlens.files import content_key

MOST_PAIRS = 10_000
PROMPTS = ("base", "source")
ANSWERS = ("answer", "source_answer")


@dataclass(frozen=True)
class PairTable:
    pairs: list[Pair]
    key: str
    """A hash of its content."""


@dataclass(frozen=True)
class PairColumns:
    """What a user's table calls the parts of a pair, as `column_name` spells it."""

    prompts: tuple[str, str]
    answers: tuple[str, str]
    group: str | None
    """By default "group", if there is such a column."""
    needs_answers: bool

    @property
    def required(self) -> list[str]:
        names = list(self.prompts)
        if self.needs_answers:
            names += self.answers
        if self.group:
            names.append(self.group)
        return names


def read_pairs(path: Path, columns: PairColumns) -> PairTable:
    """The pairs in a file."""
    advice = "Name the columns with --base, --source, --answer, --source-answer and --group."
    table = read_table(path, columns.required, advice)
    pairs = _pairs(path, table.rows, [cells for _, cells in table.rows], columns)
    if all(pair.base.text.startswith(" ") != pair.source.text.startswith(" ") for pair in pairs):
        raise ArithlensError(
            f"In every row of {path}, just one of base and source starts with a space, as if one "
            "followed each comma. Spaces are part of prompts and answers, so remove those. If they "
            "are meant, give the pairs to arithlens.circuit as a DataFrame."
        )
    return PairTable(pairs, table.sha256)


def pairs_in(frame: Any, columns: PairColumns) -> PairTable:
    """The pairs in a DataFrame."""
    _require_few("The table", len(frame))
    advice = "Name the columns with base=, source=, answer=, source_answer= and group=."
    rows = frame_rows(frame, columns.required, advice)
    values = frame.astype(object).to_numpy().tolist()
    whole_rows = [dict(zip(frame.columns, cells, strict=True)) for cells in values]
    pairs = _pairs("The table", rows, whole_rows, columns)
    return PairTable(pairs, content_key([_content(pair) for pair in pairs]))


def _content(pair: Pair) -> tuple[object, ...]:
    answers = (pair.base.answer, pair.source.answer) if pair.has_answers else None
    return pair.base.text, pair.source.text, answers, pair.group


def _require_few(name: object, count: int) -> None:
    if not 0 < count <= MOST_PAIRS:
        raise ArithlensError(f"{name} must have from 1 to {MOST_PAIRS:,} pairs, not {count:,}.")


def _pairs(
    name: object,
    rows: Sequence[Row],
    whole_rows: Sequence[Mapping[str, Any]],
    columns: PairColumns,
) -> list[Pair]:
    _require_few(name, len(rows))
    _, first_cells = rows[0]
    wanted = list(columns.prompts)
    if columns.needs_answers or all(column in first_cells for column in columns.answers):
        wanted += columns.answers
    by_column, groups = filled_columns(name, rows, wanted, columns.group)

    pairs = []
    for index, (origin, _) in enumerate(rows):
        base, source, *answers = [str(column[index]) for column in by_column]
        if answers and answers[0].strip() == answers[1].strip():
            raise ArithlensError(
                f"{name}, {origin}: {' and '.join(columns.answers)} are both {answers[0][:40]!r}, "
                "so no logit tells them apart. Give the source another answer, or delete the row."
            )
        pair = Pair(
            Side(text=base, answer=answers[0] if answers else None),
            Side(text=source, answer=answers[1] if answers else None),
            group=groups[index] if groups else repr(sorted([base, source])),
            cells=whole_rows[index],
            origin=origin,
        )
        pairs.append(pair)
    return pairs
