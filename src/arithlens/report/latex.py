"""A run's tables as LaTeX, for the booktabs package."""

from arithlens.report.summary import Table

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "│": "$|$", "−": "$-$", "×": r"$\times$"}
    | {"→": r"$\to$", "↵": r"$\hookleftarrow$", "␣": r"\textvisiblespace{}", "∅": r"$\emptyset$"}
    | {"²": "$^2$", "–": "--", "…": r"\ldots{}", "\n": " ", "\r": " "}
    # After the \\ that ends a row, these would be read as its options.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def as_latex(tables: list[Table]) -> str:
    return "\n".join(["% Needs \\usepackage{booktabs}.\n", *map(_table, tables)])


def _table(table: Table) -> str:
    header, *rows = (
        " & ".join(cell.translate(_ESCAPES) for cell in row) + r" \\"
        for row in (table.header, *table.rows)
    )
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{table.title.translate(_ESCAPES)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
