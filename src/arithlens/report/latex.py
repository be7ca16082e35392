"""A run's tables as LaTeX, for the booktabs package."""

import re
import textwrap
from collections.abc import Iterator

from arithlens.report.summary import Table
from arithlens.report.wide_tables import LONGEST_WORD, column_groups, least_widths, with_columns

_LINES_PER_PAGE = 35
# In characters of \small, for the line of the article class and the space between two columns.
_LINE, _GAP = 70, 2
_WIDEST_CELL = 32
_INTERVAL = re.compile(r"\[\S+, \S+\]")
_NO_BREAK = "\N{NO-BREAK SPACE}"
# LaTeX holds at most 52 floats that it has not yet placed.
_FLOATS_AT_ONCE = 40
_PREAMBLE = r"""% Needs \usepackage{booktabs}. With graphicx too, tables shrink to a narrower line.
\providecommand{\resizebox}[3]{#3}
"""
_ESCAPES = (
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "│": "$|$", "−": "$-$", "×": r"$\times$"}
    | {"→": r"$\to$", "↵": r"$\hookleftarrow$", "␣": r"\textvisiblespace{}", "∅": r"$\emptyset$"}
    | {"²": "$^2$", "–": "--", "…": r"\ldots{}", "≥": r"$\geq$", "`": r"\textasciigrave{}"}
    | {"“": "``", "”": "''", "\n": " ", "\r": " ", "\t": " "}
    # After the \\ that ends a row, these would be read as its options.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)
# What pdfLaTeX can set with no further package. It stops at any other character.
_PLAIN = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")

_Row = list[list[str]]
"""The lines of each cell."""


def as_latex(tables: list[Table]) -> str:
    floats = [text for table in tables if table.rows for text in _floats(table)]
    for place in range(_FLOATS_AT_ONCE, len(floats), _FLOATS_AT_ONCE):
        floats[place] = "\\clearpage\n" + floats[place]
    return "\n".join([_PREAMBLE, *floats])


def _floats(table: Table) -> Iterator[str]:
    """A wide table is wrapped and cut into parts, since shrinking it would make it unreadable."""
    heading, *cells = (list(map(_settable, line)) for line in (table.header, *table.rows))
    table = Table(table.title, heading, cells)
    widths = _widths(table)
    caption = _escaped(_settable(table.title))
    parts = []
    for columns in column_groups(widths, _LINE, _GAP):
        part = with_columns(table, columns)
        header, *rows = (
            [_wrapped(cell, widths[column]) for cell, column in zip(line, columns, strict=True)]
            for line in (part.header, *part.rows)
        )
        parts += [_tabular(header, page) for page in _pages(rows)]
    for index, tabular in enumerate(parts):
        lines = [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{caption}{', continued' if index else ''}}}",
            r"\small\setlength{\tabcolsep}{4pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            tabular + "}",
            r"\end{table}",
        ]
        yield "\n".join(lines) + "\n"


def _widths(table: Table) -> list[int]:
    """By column, in characters. Headings wrap first, and then intervals go under their values."""
    least = least_widths(table)
    longest = [max(map(len, cells)) for cells in zip(*table.rows, strict=True)]
    whole = [max(low, min(high, _WIDEST_CELL)) for low, high in zip(least, longest, strict=True)]
    if len(column_groups(whole, _LINE, _GAP)) == 1:
        return whole
    has_intervals = [any(map(_INTERVAL.search, cells)) for cells in zip(*table.rows, strict=True)]
    return [
        low if stacks else min(high, LONGEST_WORD)
        for low, high, stacks in zip(least, whole, has_intervals, strict=True)
    ]


def _wrapped(cell: str, width: int) -> list[str]:
    """Its lines, of which there are no more than a page holds."""
    joined = _INTERVAL.sub(lambda interval: interval[0].replace(" ", _NO_BREAK), cell)
    lines = textwrap.wrap(
        joined, width, break_on_hyphens=False, max_lines=_LINES_PER_PAGE, placeholder="…"
    )
    return [line.replace(_NO_BREAK, " ") for line in lines] or [""]


def _pages(rows: list[_Row]) -> list[list[_Row]]:
    pages: list[list[_Row]] = [[]]
    filled = 0
    for row in rows:
        height = max(map(len, row))
        if filled + height > _LINES_PER_PAGE:
            pages.append([])
            filled = 0
        pages[-1].append(row)
        filled += height
    return pages


def _tabular(header: _Row, rows: list[_Row]) -> str:
    sides = "l" + "r" * (len(header) - 1)
    lines = [
        rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
        r"\toprule",
        _line(header, sides, "b"),
        r"\midrule",
        *(_line(row, sides, "t") for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _line(row: _Row, sides: str, level: str) -> str:
    """`level` is t or b, for the line on which cells of several lines stand."""
    cells = []
    for lines, side in zip(row, sides, strict=True):
        text = r"\\".join(map(_escaped, lines))
        if len(lines) > 1:
            text = rf"\begin{{tabular}}[{level}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"
        cells.append(text)
    return " & ".join(cells) + r" \\"


def _settable(text: str) -> str:
    return "".join(c if c in _ESCAPES or _PLAIN.match(c) else f"(U+{ord(c):04X})" for c in text)


def _escaped(text: str) -> str:
    text = re.sub(r"(?<![^ \[])-(?=\d)", "−", text)
    parts = (_ESCAPES.get(character, character) for character in text)
    # Two hyphens would run together into a dash.
    return "".join("-{}" if part == "-" and "--" in text else part for part in parts)
