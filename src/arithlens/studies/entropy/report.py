"""Label-space entropy."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.summary import GAP, Picture, Report, Summary, Table, extremes, one, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.grids import published


def _by_position(metrics: pd.DataFrame) -> pd.DataFrame:
    rows = select(metrics, "entropy")
    rows = rows[rows.position != "all"]
    positions = sorted(rows.position.unique(), key=lambda name: (name != "sign", len(name), name))
    return rows.pivot_table("value", "rule", "position").loc[rows.rule.unique(), positions]


def summarise(run: StoredRun) -> Summary:
    metrics, digits = run.metrics, run.info["settings"]["digits"]
    grid = _by_position(metrics)
    header = ["Rule", *grid.columns, "Labels", "Whole answer"]
    ours, theirs = [], []
    for rule, bits in grid.iterrows():
        labels, whole = (one(metrics, m, rule=rule, position="all") for m in ("labels", "entropy"))
        least = "≥ " * (whole.method == "lower_bound")
        by_digit = [GAP if pd.isna(value) else f"{value:z.4f}" for value in bits]
        ours.append([rule, *by_digit, f"{least}{labels.value:,.0f}", f"{least}{whole.value:z.4f}"])
        if digits == 2 and rule in published.LABEL_SPACE:
            *each, count, joint = published.LABEL_SPACE[rule]
            shown = {f"C{place}": f"{value:z.4f}" for place, value in enumerate(each, start=1)}
            theirs.append([rule, *(shown.get(p, GAP) for p in grid), f"{count:,}", f"{joint:z.4f}"])
    tables = [Table("Entropy in bits (C1 is the most significant digit)", header, ours)]
    if theirs:
        tables.append(Table("As published (Deng et al., Table 3)", header, theirs, brief=False))
    exact = (metrics.method == "exact").all()
    how = f"Counted over all {metrics.n.max():,} operand pairs."
    caveats = [] if exact else ['"≥" marks rules with more answers than the sample could reach.']
    if not exact:
        how = f"Where pairs are too many to count, estimated from {metrics.n.min():,} random ones."
    findings = [
        _headline(metrics),
        how,
        "A uniform digit has 3.3219 bits, and a constant one has none.",
    ]
    return Summary(f"Label space with {digits}-digit operands", findings, tables, caveats)


def _headline(metrics: pd.DataFrame) -> str:
    wholes = select(metrics, "entropy", position="all")
    ends = [
        "at least " * (row.method == "lower_bound") + f"{row.value:z.2f} bits under {row.rule}"
        for row in extremes(wholes)
    ]
    if len(ends) > 1:
        return f"The entropy of a whole answer runs from {ends[0]} to {ends[1]}."
    return (
        f"A whole answer has {ends[0]}" + ", and as many under the rest" * (len(wholes) > 1) + "."
    )


def draw(run: StoredRun) -> Iterator[Picture]:
    grid = _by_position(run.metrics)
    figure = Figure(figsize=(6.4, 1.5 + 0.27 * len(grid)))
    axes = figure.subplots()
    image = plots.heatmap(axes, grid, 0, np.log2(10))
    if grid.shape[1] <= 12:
        plots.write_cells(axes, grid, "{:z.2f}", light_above=1.8)
    axes.set_yticks(range(len(grid)), [style.shorten(rule, 24) for rule in grid.index])
    style.position_axis(axes, list(grid.columns))
    figure.colorbar(image, label="Entropy (bits)")
    yield Picture("entropy", "The entropy of each answer digit, under each rule.", figure)


REPORT = Report(
    summarise,
    draw,
    question="How unpredictable is each digit of the answer under these rules?",
)
