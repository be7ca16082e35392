"""Accuracy under each rule, beside the published figures."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from arithlens.datasets.rules import Rule
from arithlens.report import plots, style
from arithlens.report.summary import (
    Picture,
    Report,
    Summary,
    Table,
    one,
    percent,
    points,
    select,
    share,
)
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.grids import published
from arithlens.studies.common.grids import report as grids
from arithlens.studies.common.grids.perturbation import perturbation_summary, plot_learning


def summarise(run: StoredRun) -> Summary:
    metrics = grids.pooled(run)
    two_digit = (metrics.digits == 2).any()
    scores = []
    differences = []
    for rule in grids.final(metrics).rule:
        entropy = one(metrics, "entropy", rule=rule, position="all")
        at_least = "≥ " if entropy.method == "lower_bound" else ""
        scores.append(
            [
                rule,
                f"{at_least}{entropy.value:.2f}",
                percent(grids.final_accuracy(metrics, rule=rule)),
                share(one(metrics, "majority_accuracy", rule=rule).value),
                grids.steps_to_target(run, rule=rule),
            ]
        )
        change = one(metrics, "difference", rule=rule)
        if change is not None:
            theirs = published.cells(published.RULES.get(rule) if two_digit else None)
            differences.append([rule, points(change), *theirs])
    header = ["Rule", "Entropy (bits)", "Test accuracy", "Majority", grids.steps_header(run)]
    tables = [Table("Accuracy by rule (95% intervals)", header, scores)]
    if differences:
        header = ["Rule", "Here", *published.HEADER]
        tables.append(Table("Points of accuracy over the plain rule", header, differences))
    return perturbation_summary(run, "Rule perturbation", tables, ["rule"], "the plain rule")


def draw(run: StoredRun) -> Iterator[Picture]:
    yield _by_rule(run)
    yield _learning(grids.pooled(run))


def _families(scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows by the plain rule that theirs is a change of."""
    plain_rules = scores.rule.map(lambda rule: Rule(rule).plain.text)
    return dict(list(scores.groupby(plain_rules, sort=False)))


def _by_rule(run: StoredRun) -> Picture:
    metrics = grids.pooled(run)
    scores = grids.final(metrics)
    families = _families(scores).items()
    figure = Figure(figsize=(7.2, max(3, 1.2 + 0.22 * len(scores))))
    figure.suptitle(grids.title(run, "Rule perturbation", in_figure=True))
    left, right = figure.subplots(1, 2)
    place = {rule: index for index, rule in enumerate(scores.rule)}
    entropy = select(metrics, "entropy", position="all").set_index("rule").value
    for (plain, rows), colour, marker in zip(families, style.COLOURS, style.MARKERS, strict=False):
        plots.dots(left, rows.rule.map(place), rows, colour, marker=marker, label=f"{plain} family")
        look = {"color": colour, "marker": marker, "ms": 4.5, "alpha": 0.75, "linestyle": ""}
        plots.line(right, entropy[rows.rule], rows, label=f"{plain} family", **look)
    majority = select(metrics, "majority_accuracy")
    plots.dots(
        left, majority.rule.map(place), majority[["value"]], style.GREY, "|", ms=8, label="Majority"
    )
    style.category_axes(left, [style.shorten(rule, 24) for rule in place], "Test accuracy")
    style.share_axis(right, "Test accuracy")
    right.set_xlabel("Entropy of the whole answer (bits)")
    style.legend_below(figure, 4)
    return Picture("rules", "Accuracy by rule with 95% intervals, and against entropy.", figure)


def _learning(metrics: pd.DataFrame) -> Picture:
    families = _families(grids.final(metrics))
    figure = Figure(figsize=(7.2, 0.4 + 2.2 * len(families)))
    panels = figure.subplots(len(families), squeeze=False).flat
    for axes, rows in zip(panels, families.values(), strict=True):
        plot_learning(axes, metrics[metrics.rule.isin(rows.rule)], "rule")
    return Picture(
        "learning", "Learning curves tell rules apart where final scores saturate.", figure
    )


REPORT = Report(
    summarise,
    draw,
    grids.scores,
    question="Does a model learn altered rules, such as a+b+1, as easily as true arithmetic?",
)
