"""Looking up the product study's metrics."""

from typing import Any

import pandas as pd

from arithlens.datasets.product_steps import with_formula
from arithlens.report.summary import one, select
from arithlens.runs.stored import StoredRun


def with_formulas(run: StoredRun) -> pd.DataFrame:
    """The run's metrics, with each named target spelt out: carry0 alone could be any carry."""
    metrics = run.metrics
    digits = int(metrics.digits.iloc[0])
    names = {name: with_formula(name, digits) for name in metrics.target.dropna().unique()}
    return metrics.assign(target=metrics.target.map(names))


def targets_of(metrics: pd.DataFrame, identifiable: bool | None = None) -> list[str]:
    rows = select(metrics, "identifiable")
    return list(rows.target if identifiable is None else rows[rows.value == identifiable].target)


def best(metrics: pd.DataFrame, metric: str, series: str = "probe", **conditions: Any) -> Any:
    """A figure at the place chosen for `series`; the control is read at the model's place."""
    chosen_for = "probe" if series == "random_weights" else series
    return one(metrics, f"best_{metric}", series=series, chosen_for=chosen_for, **conditions)


def digit_name(position: str) -> str:
    """A target's digits are stored as C1, C2 and so on, which a reader takes for the answer's."""
    return position.replace("C", "digit ")
