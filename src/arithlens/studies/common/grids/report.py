"""What the reports of all grids share."""

from typing import Any

import pandas as pd

from arithlens.report.caveats import FROM_SCRATCH, ROW_SPLIT
from arithlens.report.style import model_name
from arithlens.report.summary import GAP, Named, listed, one, select
from arithlens.runs.stored import StoredRun


def pooled(run: StoredRun) -> pd.DataFrame:
    """The rows that combine all seeds."""
    return run.metrics[run.metrics.seed.isna()]


def final(metrics: pd.DataFrame, metric: str = "accuracy", **conditions: Any) -> pd.DataFrame:
    return select(metrics, metric, subset="test", stage="after", **conditions)


def final_accuracy(metrics: pd.DataFrame, **conditions: Any) -> Any:
    return one(final(metrics), "accuracy", **conditions)


def title(run: StoredRun, study: str, in_figure: bool = False) -> str:
    model = model_name(run) if in_figure else run.info["settings"]["model"]
    seeds = len(run.info["seeds"])
    return f"{study} on {model}, {seeds} seed{'s' * (seeds > 1)}"


def steps_header(run: StoredRun) -> str:
    return f"Steps to {run.info['settings']['target_accuracy']:.0%}"


def steps_to_target(run: StoredRun, **conditions: Any) -> str:
    """The mean over the seeds that got there, and how many did if not all."""
    rows = select(run.metrics[run.metrics.seed.notna()], "steps_to_target", **conditions)
    reached = rows.value.dropna()
    if reached.empty:
        return "never" if len(rows) else GAP
    return f"{reached.mean():,.0f}" + f" ({len(reached)} of {len(rows)})" * (
        len(reached) < len(rows)
    )


def unlearnt(run: StoredRun) -> list[str]:
    """For grids that compare whole answers, which at zero cannot differ."""
    metrics = pooled(run)
    # Each rule has its own commonest answer.
    for _, rows in metrics.groupby("rule") if "rule" in metrics else [("", metrics)]:
        if final(rows).low.max() > select(rows, "majority_accuracy").value.max():
            return []
    return [
        "No job clearly beats always giving the commonest answer, so the comparisons say little. "
        "Raise --epochs or --train-size."
    ]


def doubts(run: StoredRun) -> str:
    """What a sentence must also say of a grid's result, if it is to be true alone."""
    reasons = []
    if len(run.info["seeds"]) == 1:
        reasons.append("from one seed")
    if "row" in set(run.metrics.get("split", ())):
        reasons.append("on a split that leaks")
    return f", {listed(reasons)}" if reasons else ""


def caveats(run: StoredRun, compares_before: bool = False) -> list[str]:
    info = run.info
    found = [f"Job {name} failed, and is left out. {why}" for name, why in info["failed"].items()]
    found += [
        f"Job {name} diverged: its loss ended above its start. Lower --learning-rate."
        for name in info["blew_up"]
    ]
    if queued := info["queued"]:
        found.append(f"{len(queued)} Slurm jobs had not finished, and are left out.")
    if len(info["seeds"]) == 1:
        found.append("With one seed, intervals leave out how much training varies. Use --seeds 3.")
    if info["from_scratch"]:
        found.append(
            FROM_SCRATCH
            if compares_before
            else "This model is trained from scratch; the published ones were pretrained."
        )
    return found + [ROW_SPLIT] * ("row" in set(run.metrics.get("split", ())))


def scores(run: StoredRun) -> Named:
    cells = final(pooled(run))
    columns = cells.filter(["rule", "format", "digits", "train_size", "series", "diagnostic"])
    for index, names in columns.iterrows():
        yield ", ".join(map(str, names.dropna())), cells.loc[[index]]
