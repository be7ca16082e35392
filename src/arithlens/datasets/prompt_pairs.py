"""Pairs of prompts as text: a base, a source, and an answer for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arithlens.datasets.table_file import Row, filled_columns, frame_rows, read_table
from arithlens.errors import ArithlensError

MOST_PAIRS = 10_000
PROMPTS, ANSWERS = ("base", "source"), ("answer", "source_answer")


@dataclass(frozen=True)
class PromptPair:
    base: str
    source: str
    answers: tuple[str, str] | None
    """The base's and the source's. None where a readout does without them."""
    group: str
    """Pairs of one group are resampled together, and stay together in a split."""
    cells: Mapping[str, Any]
    """Its whole row, for a user's readout."""
    place: str = ""
    """Such as "row 7"."""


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


def read_pairs(path: Path, columns: PairColumns) -> tuple[list[PromptPair], str]:
    """The pairs in a file, and its hash."""
    advice = "Name the columns with --base, --source, --answer, --source-answer and --group."
    table = read_table(path, columns.required, advice)
    pairs = _pairs(path, table.rows, [cells for _, cells in table.rows], columns)
    if all(pair.base.startswith(" ") != pair.source.startswith(" ") for pair in pairs):
        raise ArithlensError(
            f"In every row of {path}, just one of base and source starts with a space, as if one "
            "followed each comma. Spaces are part of prompts and answers, so remove those. If they "
            "are meant, give the pairs to arithlens.circuit as a DataFrame."
        )
    return pairs, table.sha256


def pairs_in(frame: Any, columns: PairColumns) -> list[PromptPair]:
    """The pairs in a DataFrame."""
    _require_few("The table", len(frame))
    advice = "Name the columns with base=, source=, answer=, source_answer= and group=."
    rows = frame_rows(frame, columns.required, advice)
    cells = frame.astype(object).to_numpy().tolist()
    whole = [dict(zip(frame.columns, own, strict=True)) for own in cells]
    return _pairs("The table", rows, whole, columns)


def _require_few(name: object, count: int) -> None:
    if not 0 < count <= MOST_PAIRS:
        raise ArithlensError(f"{name} must have from 1 to {MOST_PAIRS:,} pairs, not {count:,}.")


def _pairs(
    name: object, rows: Sequence[Row], whole: Sequence[Mapping[str, Any]], columns: PairColumns
) -> list[PromptPair]:
    _require_few(name, len(rows))
    wanted = list(columns.prompts)
    if columns.needs_answers or all(column in rows[0][1] for column in columns.answers):
        wanted += columns.answers
    cells, groups = filled_columns(name, rows, wanted, columns.group)
    pairs = []
    for index, (place, _) in enumerate(rows):
        base, source, *answers = (str(column[index]) for column in cells)
        if answers and answers[0].strip() == answers[1].strip():
            raise ArithlensError(
                f"{name}, {place}: {' and '.join(columns.answers)} are both {answers[0][:40]!r}, "
                "so no logit tells them apart. Give the source another answer, or delete the row."
            )
        group = groups[index] if groups else repr(sorted([base, source]))
        both = (answers[0], answers[1]) if answers else None
        pairs.append(PromptPair(base, source, both, group, whole[index], place))
    return pairs
