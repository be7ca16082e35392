"""A stored comparison's rows and pools, as its words and figures take them."""

from typing import Any

import pandas as pd

from arithlens.report.summary import GAP, decimal, percent, select
from arithlens.runs.stored import StoredRun

# What the sign study calls two of eval's scores.
_SAME = {f"Correct, {case}": f"a − b correct, {case}" for case in ("a > b", "a < b")}
# A curve that pages show under another name than the stored one.
_SHOWN_AS = {"Same-sign donor: nats": "Same-sign source: nats"}


def headings(run: StoredRun) -> dict[str, str]:
    """What each run or pool of runs is called in tables, figures and sentences, by its name."""
    by_name = {}
    for pool in run.info["pools"]:
        name = pool["name"]
        by_name[name] = f"{name} (mean of {pool['seeds']} seeds)" if pool["seeds"] > 1 else name
    return by_name


def shares_of(run: StoredRun) -> pd.DataFrame:
    """The single scores, with those that two studies name differently under one name."""
    rows = select(run.metrics, "share")
    if rows.empty:
        return rows
    measures = set(rows.measure)
    merged = {name: same for name, same in _SAME.items() if same in measures}
    return rows.replace({"measure": merged})


def curves_of(run: StoredRun) -> pd.DataFrame:
    """The scores by layer, under the names that the page shows."""
    rows = select(run.metrics, "by_layer").replace({"measure": _SHOWN_AS})
    if "formula" not in rows:
        return rows
    return rows.assign(measure=list(map(_with_formula, rows.measure, rows.formula)))


def _with_formula(measure: str, formula: Any) -> str:
    """A measure of a product's step starts with the step's name, which its formula then follows."""
    if pd.isna(formula) or measure.startswith(formula):
        return measure
    return measure.replace(" ", f" = {formula} ", 1)


def at_deepest_layer(curves: pd.DataFrame) -> pd.DataFrame:
    if curves.empty:
        return curves
    return curves[curves.depth == curves.groupby(["run", "measure"]).depth.transform("max")]


def shown(row: Any) -> str:
    if row is None:
        return GAP
    is_share = row.metric == "share" or row.measure.endswith("accuracy")
    return percent(row) if is_share else decimal(row)
