"""The addition study's figures, from its graded answers."""

from collections.abc import Sequence

import pandas as pd

from arithlens.answers.traces import STEPS
from arithlens.datasets.sums import BEYOND
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metrics, under


def addition_metrics(answers: pd.DataFrame, failures: Sequence[str]) -> Metrics:
    answers = answers.assign(
        right=answers.outcome == "correct",
        pair=[" ".join(sorted(map(str, pair))) for pair in zip(answers.a, answers.b, strict=True)],
    )
    subsets = dict(iter(answers.groupby("subset", sort=False)))
    subsets["beyond"] = answers[answers.subset.isin(BEYOND)]
    for subset, rows in subsets.items():
        if len(rows):
            yield from under(_of_subset(rows, failures), subset=subset)
    for (a_digits, b_digits), rows in answers.groupby(["a_digits", "b_digits"]):
        cell = {"a_digits": int(a_digits), "b_digits": int(b_digits)}
        yield proportion(rows.right, rows.pair).named("cell_accuracy", **cell)


def _of_subset(rows: pd.DataFrame, failures: Sequence[str]) -> Metrics:
    yield proportion(rows.right, rows.pair).named("accuracy")
    if "call_right" in rows:
        yield proportion(rows.call_right, rows.pair).named("call_accuracy")
    for outcome in failures:
        share = proportion(rows.outcome == outcome, rows.pair)
        yield share.named("outcome_share", outcome=outcome)
    for run, with_run in rows.groupby("trailing_run"):
        yield proportion(~with_run.right, with_run.pair).named("error_rate", trailing_run=run)
    if "trace_right" not in rows:
        return
    for part in (*STEPS, "trace"):
        share = proportion(rows[f"{part}_right"], rows.pair)
        yield share.named("step_accuracy", part=part)
    columns = rows[["pair", "columns_right"]].explode("columns_right")
    index_in_trace = columns.groupby(level=0).cumcount()
    for index, of_column in columns.groupby(index_in_trace):
        share = proportion(of_column.columns_right, of_column.pair)
        yield share.named("column_accuracy", column=index + 1)
