"""A run's tables as LaTeX, for the booktabs package."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from arithlens.files import content_key
from arithlens.report.summary import Table
from arithlens.report.wide_tables import LONGEST_WORD, column_groups, least_widths
from arithlens.runs.stored import StoredRun

_LINES_PER_PAGE = 35
# In characters of \small, for the line of the article class and the space between two columns.
_LINE_WIDTH = 70
_CELL_GAP = 2
_WIDEST_CELL = 32
_WORDS_IN_LABEL = 8
_INTERVAL = re.compile(r"\[\S+, \S+\]")
# A hyphen that starts a number, at the start of the text or after a space or a bracket.
_MINUS = re.compile(r"(?<![^ \[])-(?=\d)")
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


def label_stem(run: StoredRun) -> str:
    """Return how the labels of a run's tables start, as in tab:sign-1f0c.

    It comes from the command line. So a document can hold the tables of several runs, and its
    references outlast moving a run or repeating it.
    """
    key = content_key(run.info["command_line"])
    return f"tab:{_in_a_label(run.info['command'])}-{key[:4]}"


def labelled(tables: Iterable[Table], stem: str) -> dict[str, Table]:
    """Return the tables that have rows, each under a label of its own: `stem`, then its title."""
    by_label: dict[str, Table] = {}
    for table in tables:
        if not table.rows:
            continue
        from_title = f"{stem}:{_in_a_label(table.title)}"
        label = from_title
        uses = 1
        while label in by_label:
            uses += 1
            label = f"{from_title}:{uses}"
        by_label[label] = table
    return by_label


def _in_a_label(text: str) -> str:
    """Return the first words of `text`, in characters that any label can hold."""
    words = re.findall("[a-z0-9]+", text.replace("(95% intervals)", "").lower())
    return "-".join(words[:_WORDS_IN_LABEL]) or "table"


def as_latex(tables: Mapping[str, Table]) -> str:
    """Return tables, which are given by label, as floats to put in a document."""
    floats: list[str] = []
    for label, table in tables.items():
        floats += _floats(table, label)
    for place in range(_FLOATS_AT_ONCE, len(floats), _FLOATS_AT_ONCE):
        floats[place] = "\\clearpage\n" + floats[place]
    return "\n".join([_PREAMBLE, *floats])


def _floats(table: Table, label: str) -> Iterator[str]:
    """Yield a table's floats. A wide one is wrapped and cut up: shrunk, it could not be read."""
    header = [_settable(cell) for cell in table.header]
    rows = [list(map(_settable, row)) for row in table.rows]
    widths = _widths(Table(table.title, header, rows))
    tabulars = []
    for columns in column_groups(widths, _LINE_WIDTH, _CELL_GAP):
        wrapped_header = _wrapped_row(header, columns, widths)
        wrapped_rows = [_wrapped_row(row, columns, widths) for row in rows]
        tabulars += [_tabular(wrapped_header, page) for page in _pages(wrapped_rows)]

    title = _escaped(_settable(table.title))
    yield _float(title, label, tabulars[0])
    for part, tabular in enumerate(tabulars[1:], start=2):
        yield _float(f"{title}, continued", f"{label}:part{part}", tabular)


def _float(caption: str, label: str, tabular: str) -> str:
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\label{{{label}}}",
        r"\small\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        tabular + "}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _widths(table: Table) -> list[int]:
    """Return each column's width in characters.

    Headings always wrap. If that is not enough, intervals go under their values and text wraps.
    """
    roomy = []
    narrow = []
    for column, least in enumerate(least_widths(table)):
        cells = [row[column] for row in table.rows]
        longest = max(map(len, cells))
        width = max(least, min(longest, _WIDEST_CELL))
        has_intervals = any(_INTERVAL.search(cell) for cell in cells)
        roomy.append(width)
        narrow.append(least if has_intervals else min(width, LONGEST_WORD))
    fits = len(column_groups(roomy, _LINE_WIDTH, _CELL_GAP)) == 1
    return roomy if fits else narrow


def _wrapped_row(cells: list[str], columns: list[int], widths: list[int]) -> _Row:
    return [_wrapped(cells[column], widths[column]) for column in columns]


def _wrapped(cell: str, width: int) -> list[str]:
    """Return the cell's lines, with intervals kept whole. It has no more than a page holds."""
    joined = _INTERVAL.sub(lambda interval: interval[0].replace(" ", _NO_BREAK), cell)
    lines = textwrap.wrap(
        joined, width, break_on_hyphens=False, max_lines=_LINES_PER_PAGE, placeholder="…"
    )
    return [line.replace(_NO_BREAK, " ") for line in lines] or [""]


def _pages(rows: list[_Row]) -> list[list[_Row]]:
    """Cut `rows` into runs that each fit a page."""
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
    """Return one row. Cells of several lines line up at `level`: t for top, b for bottom."""
    cells = []
    for lines, side in zip(row, sides, strict=True):
        text = r"\\".join(map(_escaped, lines))
        if len(lines) > 1:
            text = rf"\begin{{tabular}}[{level}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"
        cells.append(text)
    return " & ".join(cells) + r" \\"


def _settable(text: str) -> str:
    """Return `text` with its code point in place of each character that pdfLaTeX cannot set."""
    parts = []
    for character in text:
        can_be_set = character in _ESCAPES or _PLAIN.match(character)
        parts.append(character if can_be_set else f"(U+{ord(character):04X})")
    return "".join(parts)


def _escaped(text: str) -> str:
    text = _MINUS.sub("−", text)
    escapes = _ESCAPES
    if "--" in text:
        # Two hyphens would run together into a dash.
        escapes = _ESCAPES | {"-": "-{}"}
    return "".join(escapes.get(character, character) for character in text)
