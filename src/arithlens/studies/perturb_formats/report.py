"""Accuracy under each format, beside the published figures."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from arithlens.report import plots, style
from arithlens.report.summary import Picture, Report, Summary, Table, one, percent, points
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.grids import published
from arithlens.studies.common.grids import report as grids
from arithlens.studies.common.grids.perturbation import perturbation_summary, plot_learning


def summarise(run: StoredRun) -> Summary:
    metrics = grids.pooled(run)
    two_digit = (metrics.digits == 2).any()
    rows = []
    for cell in grids.final(metrics).itertuples():
        where = {"rule": cell.rule, "format": cell.format}
        change = one(metrics, "difference", **where)
        theirs = published.FORMATS.get((cell.rule, cell.format)) if two_digit else None
        steps = grids.steps_to_target(run, **where)
        rows.append(
            [
                *where.values(),
                percent(cell),
                steps,
                points(change),
                *published.cells(theirs),
            ]
        )
    header = ["Rule", "Format", "Test accuracy", grids.steps_header(run), "Over natural"]
    table = Table("Accuracy by format (95% intervals)", header + published.HEADER, rows)
    return perturbation_summary(
        run, "Format perturbation", [table], ["rule", "format"], "the natural format"
    )


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics = grids.pooled(run)
    rules = grids.final(metrics).groupby("rule", sort=False)
    figure = Figure(figsize=(8, 0.6 + 2.2 * len(rules)))
    figure.suptitle(grids.title(run, "Format perturbation", in_figure=True))
    panels = figure.subplots(len(rules), 2, squeeze=False)
    for (left, right), (rule, rows) in zip(panels, rules, strict=True):
        plots.dots(left, range(len(rows)), rows, style.BLUE)
        style.category_axes(left, list(rows.format), "Test accuracy")
        left.set_title(style.shorten(rule, 30))
        plot_learning(right, metrics[metrics.rule == rule], "format")
    yield Picture("formats", "Accuracy by prompt format with 95% intervals, and by epoch.", figure)


REPORT = Report(
    summarise,
    draw,
    grids.scores,
    question="Does the wording of a problem change how well a model learns it?",
)
