"""Cutting a table that is too wide into parts, each of which repeats its first column."""

import re
from collections.abc import Sequence

from arithlens.report.summary import Table

LONGEST_WORD = 24
"""In characters. Only what is longer, such as a run's name or a stuck output, may be broken."""


def least_widths(table: Table) -> list[int]:
    """By column, the characters that keep every word and every interval whole."""
    widths = []
    for column in zip(table.header, *table.rows, strict=True):
        words = re.findall(r"\[\S+, \S+\]|\S+", "\n".join(column))
        widths.append(min(LONGEST_WORD, max(map(len, words), default=1)))
    return widths


def column_groups(widths: Sequence[int], room: int, gap: int) -> list[list[int]]:
    """The columns of each part. There are as few parts as fit in `room`, of even widths."""
    groups = _filled(widths, room, gap)
    for less in range(room - 1, 0, -1):
        narrower = _filled(widths, less, gap)
        if len(narrower) > len(groups):
            break
        groups = narrower
    return groups


def _filled(widths: Sequence[int], room: int, gap: int) -> list[list[int]]:
    groups = [[0]]
    for column in range(1, len(widths)):
        taken = sum(widths[earlier] + gap for earlier in groups[-1])
        if len(groups[-1]) > 1 and taken + widths[column] > room:
            groups.append([0])
        groups[-1].append(column)
    return groups


def with_columns(table: Table, columns: Sequence[int]) -> Table:
    header, *rows = ([line[column] for column in columns] for line in (table.header, *table.rows))
    return Table(table.title, header, rows, table.brief)
