"""The sign study's figures."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from arithlens.report import style
from arithlens.report.layers import plot_series
from arithlens.report.sign import at_first_boundary
from arithlens.report.style import Picture, share_axis
from arithlens.report.summary import one, select
from arithlens.runs.run import Run


def draw(run: Run) -> Iterator[Picture]:
    metrics = at_first_boundary(run)
    name = style.model_name(run)
    figure = Figure(figsize=(7.2, 3.7))
    axes = figure.subplots()
    plot_series(axes, metrics[metrics.series != "both_forms"], "accuracy")
    for case, label, dashes in (("all", "all prompts", "-"), ("a<b", "when a < b", ":")):
        said = one(metrics, "sign_accuracy", case=case)
        axes.axhspan(said.low, said.high, color=style.BLACK, alpha=0.06, linewidth=0)
        axes.axhline(said.value, color="black", lw=1.2, ls=dashes, label=f"Model's sign,\n{label}")
    if run.info["settings"].get("boundary") == "both":
        said = one(run.metrics, "sign_accuracy", case="a<b", boundary="healed")
        axes.axhline(said.value, color=style.PURPLE, ls="-.", label="The same, healed")
    share_axis(axes, "Sign accuracy, held out")
    leaky = ", leaky row split" if run.info["settings"]["split"] == "row" else ""
    axes.set_title(f"The sign of a − b in {name}{leaky}")
    figure.legend(loc="outside right center", labelspacing=0.9)
    count = one(metrics, "sign_accuracy", case="all").n
    yield Picture(
        "accuracy",
        f"Probe accuracy at the last prompt token, with its controls, on {count:,} prompts. Black "
        "lines show how often the model's own answer has the right sign. Bands are 95% intervals "
        "over operand pairs.",
        figure,
    )

    panels = {"auroc": "AUROC", "near_tie_accuracy": "Accuracy when |a − b| = 1"}
    panels |= {"magnitude_r2": "R² of |a − b|"}
    panels = {metric: label for metric, label in panels.items() if len(select(metrics, metric))}
    figure = Figure(figsize=(3.6 * max(2, len(panels)), 3.5))
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (metric, label) in zip(row, panels.items(), strict=True):
        plot_series(axes, metrics, metric)
        share_axis(axes, label)
        axes.set_xlabel("Layer")
        if metric != "near_tie_accuracy":
            axes.yaxis.set_major_formatter("{x:.1f}")
        if metric == "magnitude_r2":
            axes.set_ylim(bottom=-0.5)
    style.legend_below(figure, 3)
    yield Picture(
        "details",
        "AUROC ignores the threshold: below 0.5, a probe points the wrong way. Near-ties are the "
        "hardest pairs, which a rough sense of size cannot separate.",
        figure,
    )
