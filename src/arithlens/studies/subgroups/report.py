"""Subgroup quality."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.summary import Picture, Report, Summary, Table, extremes, select, share
from arithlens.runs.stored import StoredRun

# One digit of each operand, as in the source.
_USUAL_BUDGET = 2


def summarise(run: StoredRun) -> Summary:
    metrics, settings = run.metrics, run.info["settings"]
    quality, domain, entropy = (select(metrics, m) for m in ("quality", "domain_size", "entropy"))
    rows = [
        [
            row.position,
            str(row.budget),
            row.inputs,
            f"{row.value:.4f}",
            f"{size:,.0f}",
            f"{bits:z.4f}",
        ]
        for row, size, bits in zip(quality.itertuples(), domain.value, entropy.value, strict=True)
    ]
    order = list(quality.position.unique())
    rows.sort(key=lambda row: order.index(row[0]))
    title = (
        "Quality" if settings["inputs"] else "The best subgroup for each budget of operand digits"
    )
    header = ["Output", "Budget", "Inputs", "Q", "Domain size", "Entropy (bits)"]
    findings = [
        _headline(quality, searched=not settings["inputs"]),
        "Q is the accuracy of the best lookup table from the inputs to the output.",
    ]
    count = quality.n.iloc[0]
    if (quality.method == "exact").all():
        findings.append(f"It is exact, over all {count:,} operand pairs.")
    else:
        findings.append(
            f"It is estimated: tables were chosen and fitted on {count:,} random pairs and scored "
            "on as many others, which can only understate it."
        )
    name = f"Subgroups of {settings['rule']} with {settings['digits']}-digit operands"
    return Summary(name, findings, [Table(title, header, rows)])


def _headline(quality: pd.DataFrame, searched: bool) -> str:
    budget = min(map(int, quality.budget), key=lambda size: abs(size - _USUAL_BUDGET))
    rows = extremes(quality[quality.budget == budget])[::-1]
    ends = [f"{share(r.value)} at {r.position}" + f" (from {r.inputs})" * searched for r in rows]
    table = (
        f"The best lookup table from {budget} operand digit{'s' * (budget != 1)}"
        if searched
        else f"A lookup table from {rows[0].inputs}"
    )
    return f"{table} scores {', and only '.join(ends)}."


def draw(run: StoredRun) -> Iterator[Picture]:
    settings, quality = run.info["settings"], select(run.metrics, "quality")
    figure = Figure(figsize=(6.4, 3.4))
    axes = figure.subplots()
    for index, (budget, rows) in enumerate(quality.groupby("budget")):
        colour, marker = style.look(index)
        label = rows.inputs.iloc[0] if settings["inputs"] else f"Best {budget}"
        plots.line(axes, range(len(rows)), rows, color=colour, marker=marker, label=label)
    style.position_axis(axes, list(quality.position.unique()))
    axes.set(ylim=(-0.02, 1.02), ylabel="Subgroup quality Q")
    axes.set_title(f"{style.shorten(settings['rule'])}, {settings['digits']}-digit operands")
    figure.legend(loc="outside right center", title="Operand digits")
    yield Picture("quality", "How well a few operand digits predict each answer digit.", figure)


REPORT = Report(
    summarise,
    draw,
    question="How well can each digit of the answer be guessed from only a few digits of the "
    "operands?",
)
