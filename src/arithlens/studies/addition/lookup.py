"""Looking up the addition study's metrics, and the names of its styles and test sets."""

import pandas as pd

from arithlens.runs.stored import StoredRun
from arithlens.studies.common.grids import report as grids

STYLE_NAMES = {"direct": "Direct", "cot": "Chain of thought", "tool": "Tool"}
SUBSET_NAMES = {
    "in_range": "In range",
    "shorter": "Shorter",
    "both_large": "Both long",
    "small_large": "Second long",
    "large_small": "First long",
    "new_wording": "New wording",
    "negative": "Negative",
    "decimal": "Decimal",
}


def figures_of(run: StoredRun) -> pd.DataFrame:
    """A grid's rows that pool its seeds, or a single arm's."""
    return grids.pooled(run) if "seeds" in run.info else run.metrics


def styles_of(run: StoredRun) -> list[str]:
    return list(figures_of(run)["style"].unique())
