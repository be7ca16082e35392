"""A run's tables as LaTeX, for the booktabs package."""

import re
from collections.abc import Iterator

from arithlens.report.summary import Table

_ROWS_PER_PAGE = 35
# LaTeX holds at most 52 floats that it has not yet placed.
_FLOATS_AT_ONCE = 40
_PREAMBLE = r"""% Needs \usepackage{booktabs}. With graphicx too, wide tables shrink to fit.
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


def as_latex(tables: list[Table]) -> str:
    floats = [text for table in tables if table.rows for text in _floats(table)]
    for place in range(_FLOATS_AT_ONCE, len(floats), _FLOATS_AT_ONCE):
        floats[place] = "\\clearpage\n" + floats[place]
    return "\n".join([_PREAMBLE, *floats])


def _floats(table: Table) -> Iterator[str]:
    header, *rows = (" & ".join(map(_escaped, row)) + r" \\" for row in (table.header, *table.rows))
    for start in range(0, len(rows), _ROWS_PER_PAGE):
        lines = [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{_escaped(table.title)}{', continued' * bool(start)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            *(r"\toprule", header, r"\midrule"),
            *rows[start : start + _ROWS_PER_PAGE],
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        yield "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    text = re.sub(r"(?<![^ \[])-(?=\d)", "−", text)
    parts = (_ESCAPES.get(c) or (c if _PLAIN.match(c) else f"(U+{ord(c):04X})") for c in text)
    # Two hyphens would run together into a dash.
    return "".join("-{}" if part == "-" and "--" in text else part for part in parts)
