"""Combining one figure over seeds."""

import numpy as np
import pandas as pd
from scipy.stats import t

from arithlens.stats.intervals import TAIL

_DIFFERS_BY_SEED = ("value", "low", "high", "n", "seed", "step")


def across_seeds(metrics: pd.DataFrame, same_items: bool = False) -> pd.DataFrame:
    """Return `mean_over_seeds` of training's metrics, with intervals cut to what each can be."""
    pooled = mean_over_seeds(metrics, same_items)
    is_difference = pooled.metric == "difference"
    at_most_one = is_difference | pooled.metric.str.endswith(("accuracy", "_share", "_rate"))
    return pooled.assign(
        low=pooled.low.clip(lower=is_difference.map({True: -1.0, False: 0.0})),
        high=pooled.high.mask(at_most_one, pooled.high.clip(upper=1)),
    )


def mean_over_seeds(metrics: pd.DataFrame, same_items: bool) -> pd.DataFrame:
    """Return the mean over seeds of each metric and condition, or NaN if a seed has no value.

    Its interval is the wider of two: Student's over the seeds' values, which sees how much
    training varies, and the seeds' own intervals pooled, which holds when they all agree.
    Seeds that were tested on the `same_items` add no evidence to the second.
    """
    conditions = [column for column in metrics if column not in _DIFFERS_BY_SEED]
    pooled = (
        metrics.assign(missing=metrics.value.isna())
        .groupby(conditions, dropna=False, sort=False)
        .agg(
            value=("value", "mean"),
            standard_error=("value", "sem"),
            seeds=("value", "size"),
            missing=("missing", "any"),
            low=("low", "mean"),
            high=("high", "mean"),
            n=("n", "max" if same_items else "sum"),
        )
        .reset_index()
    )
    value = pooled.value.mask(pooled.missing)
    student_margin = pooled.standard_error * t.ppf(1 - TAIL, pooled.seeds - 1)
    narrowing = 1 if same_items else np.sqrt(pooled.seeds)
    low = value - np.fmax(student_margin, (value - pooled.low) / narrowing)
    high = value + np.fmax(student_margin, (pooled.high - value) / narrowing)
    count = pooled.n.mask(pooled.n == 0)
    return pooled[conditions].assign(value=value, low=low, high=high, n=count)
