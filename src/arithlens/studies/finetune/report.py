"""One fine-tune: its reading, tables and figures."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from arithlens.datasets.diagnostics import METHODS
from arithlens.report import plots, style
from arithlens.report.caveats import FROM_SCRATCH, ROW_SPLIT, trained_to
from arithlens.report.summary import (
    Named,
    Picture,
    Report,
    Summary,
    Table,
    one,
    percent,
    select,
    share,
)
from arithlens.runs.stored import StoredRun
from arithlens.stats.metrics import Conditions


def summarise(run: StoredRun) -> Summary:
    info, metrics = run.info, run.metrics
    task, recipe = info["task"], info["recipe"]
    test = metrics[metrics.subset == "test"]
    before, after = (one(test, "accuracy", stage=stage) for stage in ("before", "after"))
    leak = ", on a split that leaks" if after.split == "row" else ""
    findings = [
        f"Test accuracy is {percent(after)} after training and {percent(before)} before "
        f"(n = {after.n:,}{leak}). Always giving the commonest answer scores "
        f"{share(one(test, 'majority_accuracy').value)}.",
        f"Trained ({recipe['method']}) on {after.train_size:,} items for {info['steps']:,} steps. "
        f"Epoch {info['best_epoch']} of {metrics.epoch.max()} did best on validation, and is kept.",
    ]
    caveats = [FROM_SCRATCH] * info["from_scratch"] + [ROW_SPLIT] * (after.split == "row")
    if steps := info.get("supervised"):
        caveats.append(f"The model was also {trained_to(steps)}, and the loss includes that.")
    if info["blew_up"]:
        findings.insert(
            0, "Training diverged: the loss ended above its start. Lower --learning-rate."
        )
    if recipe["warmup_steps"] >= info["steps"]:
        caveats.append("Training ended before the warm-up did. Lower --warmup-steps.")
    if (method := info["settings"]["train_on"]) != "task":
        caveats.append(f"Training and validation used {method} partial products, not the task.")
    columns = [("before", "free"), ("after", "free"), ("after", "teacher_forced")]
    by_position = [
        [position]
        + [
            percent(one(test, "position_accuracy", position=position, stage=s, decoding=d))
            for s, d in columns
        ]
        for position in test.position.dropna().unique()
    ]
    header = ["Position", "Before", "After", "After, teacher-forced"]
    tables = [Table("Test accuracy by answer position (95% intervals)", header, by_position)]
    by_method = [
        [subset, item, f"{rows.n.iloc[0]:,}"]
        + [percent(one(rows, "accuracy", stage=stage)) for stage in ("before", "after")]
        for (subset, item), rows in _diagnostic_rows(metrics)
    ]
    if by_method:
        tables.append(
            Table("Partial products", ["Method", "Items", "n", "Before", "After"], by_method)
        )
    title = (
        f"{info['settings']['model']} fine-tuned on {task['rule']}, {task['digits']}-digit operands"
    )
    return Summary(title, findings, tables, caveats)


def _diagnostic_rows(metrics: pd.DataFrame) -> Iterator[tuple[tuple[str, str], pd.DataFrame]]:
    if "item" in metrics:
        yield from metrics[metrics.subset.isin(METHODS)].groupby(["subset", "item"], sort=False)


def draw(run: StoredRun) -> Iterator[Picture]:
    metrics = run.metrics
    title = f"{style.model_name(run)} on {style.shorten(run.info['task']['rule'], 30)}"
    figure = Figure(figsize=(7.2, 3))
    figure.suptitle(title)
    left, right = figure.subplots(1, 2)
    losses = select(metrics, "loss")
    plots.line(left, losses.epoch, losses, color=style.BLUE, marker="o")
    left.set(
        ylabel="Training loss" + " per answer token" * ("supervised" not in run.info),
        ylim=(0, None),
    )
    validation = select(metrics, "accuracy", subset="validation")
    plots.band(right, validation.epoch, validation, style.BLUE, marker="o")
    right.axvline(run.info["best_epoch"], color=style.GREY, linestyle=":")
    style.share_axis(right, "Validation accuracy")
    for axes in (left, right):
        style.count_axis(axes, "Epoch")
    yield Picture(
        "learning", "Learning curves. The dotted line marks the epoch that is kept.", figure
    )

    figure = Figure(figsize=(7.2, 3.3))
    figure.suptitle(title)
    left, right = figure.subplots(1, 2)
    for label, stage, decoding, colour, dashes in (
        ("Before", "before", "free", style.GREY, "-"),
        ("After", "after", "free", style.BLUE, "-"),
        ("Teacher-forced", "after", "teacher_forced", style.ORANGE, "--"),
    ):
        rows = select(metrics, "position_accuracy", subset="test", stage=stage, decoding=decoding)
        plots.band(left, range(len(rows)), rows, colour, label=label, marker="o", linestyle=dashes)
    style.position_axis(left, list(rows.position))
    style.share_axis(left, "Test accuracy")
    style.legend_below(figure, 3)
    by_epoch = select(metrics, "position_accuracy", stage="training", decoding="free")
    plots.position_maps({right: by_epoch})
    yield Picture(
        "positions",
        "Accuracy at each answer digit, most significant first: on the test set, and by epoch.",
        figure,
    )


def scores(run: StoredRun) -> Named:
    for stage in ("before", "after"):
        rows = select(run.metrics, "accuracy", subset="test", stage=stage)
        yield f"Test accuracy {stage} training", rows


def tested_with(run: StoredRun) -> Conditions:
    task = run.info["task"]
    form = task["format"]
    return {
        "rule": task["rule"],
        "digits": task["digits"],
        "format": form["name"],
        "spacing": form["spacing"],
        "answer_order": "reversed" if form["reversed"] else "forward",
    }


REPORT = Report(
    summarise,
    draw,
    scores,
    tested_with=tested_with,
    question="How well does the model learn this rule, on pairs of operands that it never "
    "trained on?",
)
