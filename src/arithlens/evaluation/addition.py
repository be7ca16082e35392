"""The addition study's figures, from its graded answers."""

from collections.abc import Sequence

import pandas as pd

from arithlens.evaluation.intervals import Rows, proportion
from arithlens.evaluation.traces import STEPS


def addition_metrics(answers: pd.DataFrame, failures: Sequence[str], beyond: Sequence[str]) -> Rows:
    """`beyond` names the subsets that are also reported together."""
    answers = answers.assign(
        right=answers.outcome == "correct",
        pair=[" ".join(sorted(map(str, pair))) for pair in zip(answers.a, answers.b, strict=True)],
    )
    subsets = dict(iter(answers.groupby("subset", sort=False)))
    subsets["beyond"] = answers[answers.subset.isin(beyond)]
    for subset, rows in subsets.items():
        if len(rows):
            yield from (row | {"subset": subset} for row in _of_subset(rows, failures))
    for (a_digits, b_digits), rows in answers.groupby(["a_digits", "b_digits"]):
        cell = {"a_digits": int(a_digits), "b_digits": int(b_digits)}
        yield {"metric": "cell_accuracy", **proportion(rows.right, rows.pair), **cell}


def _of_subset(rows: pd.DataFrame, failures: Sequence[str]) -> Rows:
    yield {"metric": "accuracy", **proportion(rows.right, rows.pair)}
    if "call_right" in rows:
        yield {"metric": "call_accuracy", **proportion(rows.call_right, rows.pair)}
    for outcome in failures:
        share = proportion(rows.outcome == outcome, rows.pair)
        yield {"metric": "outcome_share", **share, "outcome": outcome}
    for run, some in rows.groupby("trailing_run"):
        yield {"metric": "error_rate", **proportion(~some.right, some.pair), "trailing_run": run}
    if "trace_right" not in rows:
        return
    for part in (*STEPS, "trace"):
        share = proportion(rows[f"{part}_right"], rows.pair)
        yield {"metric": "step_accuracy", **share, "part": part}
    columns = rows[["pair", "columns_right"]].explode("columns_right")
    for index, some in columns.groupby(columns.groupby(level=0).cumcount()):
        share = proportion(some.columns_right, some.pair)
        yield {"metric": "column_accuracy", **share, "column": index + 1}
