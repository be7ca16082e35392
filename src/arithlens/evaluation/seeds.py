"""Combining one figure over seeds."""

import numpy as np
import pandas as pd
from scipy.stats import t

from arithlens.evaluation.intervals import TAIL


def across_seeds(metrics: pd.DataFrame) -> pd.DataFrame:
    """One row per metric and condition: the mean over seeds, NaN if any seed has no value.

    Its interval is the wider of two: Student's over the seeds' values, which sees how much
    training varies, and the seeds' own intervals pooled, which holds when they all agree.
    """
    conditions = [name for name in metrics if name not in ("value", "low", "high", "n", "seed")]
    pooled = (
        metrics.assign(missing=metrics.value.isna())
        .groupby(conditions, dropna=False, sort=False)
        .agg(
            value=("value", "mean"),
            spread=("value", "sem"),
            seeds=("value", "size"),
            missing=("missing", "any"),
            low=("low", "mean"),
            high=("high", "mean"),
            n=("n", "sum"),
        )
        .reset_index()
    )
    value = pooled.value.mask(pooled.missing)
    between = pooled.spread * t.ppf(1 - TAIL, pooled.seeds - 1)
    low = value - np.fmax(between, (value - pooled.low) / np.sqrt(pooled.seeds))
    high = value + np.fmax(between, (pooled.high - value) / np.sqrt(pooled.seeds))
    is_difference = pooled.metric == "difference"
    at_most_one = is_difference | pooled.metric.str.endswith("accuracy")
    return pooled[conditions].assign(
        value=value,
        low=low.clip(lower=-is_difference.astype(float)),
        high=high.mask(at_most_one, high.clip(upper=1)),
        n=pooled.n.mask(pooled.n == 0),
    )
