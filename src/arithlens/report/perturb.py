"""Rule and format perturbation."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithlens.datasets.rules import Rule
from arithlens.report import grids, published_learning, style
from arithlens.report.style import Picture, count_axis, dots, share_axis, shorten
from arithlens.report.summary import Summary, Table, extremes, one, percent, points, select
from arithlens.runs.run import Run


def summarise_rules(run: Run) -> Summary:
    metrics = grids.pooled(run)
    two_digit = (metrics.digits == 2).any()
    scores, differences = [], []
    for rule in grids.final(metrics).rule:
        whole = one(metrics, "entropy", rule=rule, position="all")
        scores.append(
            [
                rule,
                "≥ " * (whole.method == "lower_bound") + f"{whole.value:.2f}",
                percent(grids.final_accuracy(metrics, rule=rule)),
                f"{one(metrics, 'majority_accuracy', rule=rule).value:.1%}",
                grids.steps_to_target(run, rule=rule),
            ]
        )
        if (change := one(metrics, "difference", rule=rule)) is not None:
            theirs = published_learning.cells(
                published_learning.RULES.get(rule) if two_digit else None
            )
            differences.append([rule, points(change), *theirs])
    header = ["Rule", "Entropy (bits)", "Test accuracy", "Majority", grids.steps_header(run)]
    tables = [Table("Accuracy by rule (95% intervals)", header, scores)]
    if differences:
        header = ["Rule", "Here", *published_learning.HEADER]
        tables.append(Table("Points of accuracy over the plain rule", header, differences))
    return _summary(run, "Rule perturbation", tables, ["rule"], "the plain rule")


def summarise_formats(run: Run) -> Summary:
    metrics = grids.pooled(run)
    two_digit = (metrics.digits == 2).any()
    rows = []
    for cell in grids.final(metrics).itertuples():
        where = {"rule": cell.rule, "format": cell.format}
        change = one(metrics, "difference", **where)
        theirs = published_learning.FORMATS.get((cell.rule, cell.format)) if two_digit else None
        steps = grids.steps_to_target(run, **where)
        rows.append(
            [
                *where.values(),
                percent(cell),
                steps,
                points(change),
                *published_learning.cells(theirs),
            ]
        )
    header = ["Rule", "Format", "Test accuracy", grids.steps_header(run), "Over natural"]
    table = Table("Accuracy by format (95% intervals)", header + published_learning.HEADER, rows)
    return _summary(run, "Format perturbation", [table], ["rule", "format"], "the natural format")


def _summary(
    run: Run, study: str, tables: list[Table], names: list[str], reference: str
) -> Summary:
    """`names` are the columns that tell the grid's cells apart."""

    def named(row: pd.Series) -> str:
        return " ".join(row[names])

    metrics = grids.pooled(run)
    scores = grids.final(metrics)
    span = " to ".join(f"{row.value:.1%} ({named(row)})" for row in extremes(scores))
    if scores.value.nunique() > 1:
        headline = f"Test accuracy runs from {span}. "
    elif len(scores) > 1:
        headline = f"Test accuracy is {scores.value.max():.1%} throughout. "
    else:
        headline = f"Test accuracy is {span}. "
    changes = select(metrics, "difference")
    clear = {"above": changes[changes.low > 0], "below": changes[changes.high < 0]}
    headline += (
        f"Against {reference}, {len(clear['above'])} of {len(changes)} clearly did better "
        f"and {len(clear['below'])} clearly worse."
        if len(changes)
        else f"There is no finished comparison with {reference}."
    )
    findings = [
        f"Clearly {way} {reference}: {', '.join(rows.apply(named, axis=1))}."
        for way, rows in clear.items()
        if len(rows)
    ]
    caveats = grids.unlearnt(run) + grids.caveats(run)
    return Summary(grids.title(run, study), [headline, *findings], tables, caveats)


def draw_rules(run: Run) -> Iterator[Picture]:
    metrics = grids.pooled(run)
    scores = grids.final(metrics)
    families = scores.groupby(scores.rule.map(lambda rule: Rule(rule).plain.text), sort=False)
    figure = Figure(figsize=(7.2, max(3, 1.2 + 0.22 * len(scores))))
    figure.suptitle(grids.title(run, "Rule perturbation", in_figure=True))
    left, right = figure.subplots(1, 2)
    place = {rule: index for index, rule in enumerate(scores.rule)}
    entropy = select(metrics, "entropy", position="all").set_index("rule").value
    for (plain, rows), colour, marker in zip(families, style.COLOURS, style.MARKERS, strict=False):
        dots(left, rows.rule.map(place), rows, colour, marker=marker, label=f"{plain} family")
        right.scatter(entropy[rows.rule], rows.value, 22, colour, marker=marker, alpha=0.75)
    majority = select(metrics, "majority_accuracy")
    left.plot(
        majority.value, majority.rule.map(place), "|", ms=8, color=style.GREY, label="Majority"
    )
    style.category_axes(left, [shorten(rule, 24) for rule in place], "Test accuracy")
    share_axis(right, "Test accuracy")
    right.set_xlabel("Entropy of the whole answer (bits)")
    style.legend_below(figure, 4)
    yield Picture("rules", "Accuracy by rule with 95% intervals, and against entropy.", figure)

    figure = Figure(figsize=(7.2, 0.4 + 2.2 * len(families)))
    for axes, (_, rows) in zip(
        figure.subplots(len(families), squeeze=False).flat, families, strict=True
    ):
        _learning(axes, metrics[metrics.rule.isin(rows.rule)], "rule")
    yield Picture(
        "learning", "Learning curves tell rules apart where final scores saturate.", figure
    )


def draw_formats(run: Run) -> Iterator[Picture]:
    metrics = grids.pooled(run)
    rules = grids.final(metrics).groupby("rule", sort=False)
    figure = Figure(figsize=(8, 0.6 + 2.2 * len(rules)))
    figure.suptitle(grids.title(run, "Format perturbation", in_figure=True))
    panels = figure.subplots(len(rules), 2, squeeze=False)
    for (left, right), (rule, rows) in zip(panels, rules, strict=True):
        dots(left, range(len(rows)), rows, style.BLUE)
        style.category_axes(left, list(rows.format), "Test accuracy")
        left.set_title(shorten(rule, 30))
        _learning(right, metrics[metrics.rule == rule], "format")
    yield Picture("formats", "Accuracy by prompt format with 95% intervals, and by epoch.", figure)


def _learning(axes: Axes, metrics: pd.DataFrame, by: str) -> None:
    curves = select(metrics, "accuracy", subset="validation").groupby(by, sort=False)
    for index, (name, rows) in enumerate(curves):
        (colour, marker), epochs = style.look(index), rows.epoch.astype(float)
        axes.plot(epochs, rows.value, color=colour, marker=marker, label=shorten(name, 24))
    share_axis(axes, "Validation accuracy")
    count_axis(axes, "Epoch")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
