"""What the reports of all grids share."""

from typing import Any

import pandas as pd

from arithlens.report.caveats import FROM_SCRATCH, ROW_SPLIT
from arithlens.report.style import model_name
from arithlens.report.summary import GAP, Named, listed, one, select
from arithlens.report.wording import counted
from arithlens.runs.stored import StoredRun

ONE_SEED = "With one seed, intervals leave out how much training varies. Use --seeds 3."


def pooled(run: StoredRun) -> pd.DataFrame:
    """The rows that combine all seeds."""
    return run.metrics[run.metrics.seed.isna()]


def final(metrics: pd.DataFrame, metric: str = "accuracy", **conditions: Any) -> pd.DataFrame:
    return select(metrics, metric, subset="test", stage="after", **conditions)


def final_accuracy(metrics: pd.DataFrame, **conditions: Any) -> Any:
    return one(final(metrics), "accuracy", **conditions)


def title(run: StoredRun, study: str, in_figure: bool = False) -> str:
    model = model_name(run) if in_figure else run.info["settings"]["model"]
    return f"{study} on {model}, {counted(len(run.info['seeds']), 'seed')}"


def steps_header(run: StoredRun) -> str:
    return f"Steps to {run.info['settings']['target_accuracy']:.0%}"


def steps_to_target(run: StoredRun, **conditions: Any) -> str:
    """The mean over the seeds that got there, and how many did if not all."""
    rows = select(run.metrics[run.metrics.seed.notna()], "steps_to_target", **conditions)
    reached = rows.value.dropna()
    if reached.empty:
        return "never" if len(rows) else GAP
    text = f"{reached.mean():,.0f}"
    if len(reached) < len(rows):
        text += f" ({len(reached)} of {len(rows)})"
    return text


def unlearnt(run: StoredRun) -> list[str]:
    """A caveat if no job learnt its task, since accuracies that are all near 0 cannot differ."""
    metrics = pooled(run)
    # Each rule has its own commonest answer.
    by_rule = [rows for _, rows in metrics.groupby("rule")] if "rule" in metrics else [metrics]
    for rows in by_rule:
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
    if _is_split_by_row(run):
        reasons.append("on a split that leaks")
    return f", {listed(reasons)}" if reasons else ""


def seed_doubts(*runs: StoredRun) -> list[str]:
    """What a sentence must also say of a mean over these runs' seeds. A run may be a grid."""
    missing = 0
    diverged = 0
    for run in runs:
        missing += len(run.info.get("failed", ())) + len(run.info.get("queued", ()))
        # A grid lists the jobs that blew up, and one fine-tune says whether it did.
        blew_up = run.info.get("blew_up", False)
        diverged += len(blew_up) if isinstance(blew_up, list) else int(blew_up)
    reasons = []
    if missing:
        reasons.append(f"leaving out {counted(missing, 'run')} that did not finish")
    if diverged:
        reasons.append(f"counting {counted(diverged, 'run')} that diverged")
    if any(map(_is_split_by_row, runs)):
        reasons.append("on a split that leaks")
    return reasons


def _is_split_by_row(run: StoredRun) -> bool:
    return "split" in run.metrics and "row" in set(run.metrics.split)


def caveats(run: StoredRun, compares_before: bool = False) -> list[str]:
    """`compares_before` says whether the report sets scores beside those before training."""
    info = run.info
    texts = []
    for name, why in info["failed"].items():
        texts.append(f"Job {name} failed, and is left out. {why}")
    for name in info["blew_up"]:
        texts.append(f"Job {name} diverged: its loss ended above its start. Lower --learning-rate.")
    if info["queued"]:
        texts.append(f"{len(info['queued'])} Slurm jobs had not finished, and are left out.")
    if len(info["seeds"]) == 1:
        texts.append(ONE_SEED)
    if info["from_scratch"] and compares_before:
        texts.append(FROM_SCRATCH)
    elif info["from_scratch"]:
        texts.append("This model is trained from scratch; the published ones were pretrained.")
    if _is_split_by_row(run):
        texts.append(ROW_SPLIT)
    return texts


def scores(run: StoredRun) -> Named:
    cells = final(pooled(run))
    columns = cells.filter(["rule", "format", "digits", "train_size", "series", "diagnostic"])
    for index, names in columns.iterrows():
        yield ", ".join(map(str, names.dropna())), cells.loc[[index]]
