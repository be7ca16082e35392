"""Cutting a table that is too wide into parts, each of which repeats its first column."""

import re
from collections.abc import Sequence

from arithlens.report.summary import Table

LONGEST_WORD = 24
"""In characters. Only what is longer, such as a run's name or a stuck output, may be broken."""


def least_widths(table: Table) -> list[int]:
    """Return each column's least width, in characters, that keeps words and intervals whole."""
    widths = []
    for column in zip(table.header, *table.rows, strict=True):
        words = re.findall(r"\[\S+, \S+\]|\S+", "\n".join(column))
        widths.append(min(LONGEST_WORD, max(map(len, words), default=1)))
    return widths


def column_groups(widths: Sequence[int], room: int, gap: int) -> list[list[int]]:
    """Return the columns of each part: as few parts as fit in `room`, and of even widths."""
    groups = _filled(widths, room, gap)
    # Less room evens the parts out, until it takes one more part.
    for less_room in range(room - 1, 0, -1):
        narrower = _filled(widths, less_room, gap)
        if len(narrower) > len(groups):
            break
        groups = narrower
    return groups


def _filled(widths: Sequence[int], room: int, gap: int) -> list[list[int]]:
    """Fill each part from the left, with the first column and at least one more."""
    groups = [[0]]
    for column in range(1, len(widths)):
        taken = sum(widths[earlier] + gap for earlier in groups[-1])
        if len(groups[-1]) > 1 and taken + widths[column] > room:
            groups.append([0])
        groups[-1].append(column)
    return groups


def with_columns(table: Table, columns: Sequence[int]) -> Table:
    header = [table.header[column] for column in columns]
    rows = []
    for row in table.rows:
        rows.append([row[column] for column in columns])
    return Table(table.title, header, rows, table.brief)
