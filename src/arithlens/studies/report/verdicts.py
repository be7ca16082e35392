"""The sentences that open a comparison. Each must be true when it is quoted alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from arithlens.report.summary import extremes, listed, points, select
from arithlens.runs.stored import StoredRun
from arithlens.stats.intervals import least_if_best_of
from arithlens.studies.registry import STUDIES
from arithlens.studies.report.lookup import at_deepest_layer, curves_of, headings, shares_of, shown

_MOST_NAMED = 3


@dataclass(frozen=True)
class _Verdict:
    text: str
    is_clear: bool = False
    """Whether it says that two runs differ."""


@dataclass(frozen=True)
class _Contrast:
    measure: str
    clarity: float
    """Above 0 if the intervals do not overlap."""
    bottom: Any
    top: Any
    """The rows of the runs with the lowest and the highest value."""


def verdicts(run: StoredRun) -> list[str]:
    """Return what the scores show. A clear difference comes first."""
    main_scores = [at_deepest_layer(curves_of(run)), shares_of(run)]
    if len(run.info["pools"]) == 1:
        return [_mean_over_seeds(run, main_scores)]
    contrasts: list[_Contrast] = []
    for rows in main_scores:
        if len(rows):
            for measure, of_measure in rows.groupby("measure", sort=False):
                contrasts += _contrast(measure, of_measure)
    in_order = [_clearest(run, contrasts), *_clearest_paired(run)]
    in_order.sort(key=lambda verdict: not verdict.is_clear)
    return [verdict.text for verdict in in_order]


def _doubts(run: StoredRun, *names: str) -> str:
    """Return what must follow a claim about the pools with these names."""
    owners: dict[str, list[str]] = {}
    for pool in run.info["pools"]:
        if pool["name"] in names:
            for doubt in pool["doubts"]:
                owners.setdefault(doubt, []).append(pool["name"])
    doubts = []
    for doubt, pools in owners.items():
        is_of_all = len(pools) == len(names)
        doubts.append(doubt if is_of_all else f"{doubt} ({pools[0]})")
    return f", {listed(doubts)}" if doubts else ""


def _mean_over_seeds(run: StoredRun, main_scores: list[pd.DataFrame]) -> str:
    """Return a sentence on a comparison whose runs all differ only in seed."""
    (pool,) = run.info["pools"]
    at_deepest, shares = main_scores
    means = []
    for rows, place in ((shares, ""), (at_deepest, " at the deepest layer")):
        for _, row in rows.dropna(subset="value").iterrows():
            if not _is_control(row.measure):
                means.append(f"“{row.measure}”{place} is {shown(row)}")
    if not means:
        return "These runs differ only in seed, but share no score that could be pooled."
    return (
        f"In {pool['name']}, as a mean over {pool['seeds']} seeds, "
        f"{listed(means[:_MOST_NAMED])}{_doubts(run, pool['name'])}."
    )


def _contrast(measure: str, rows: pd.DataFrame) -> Iterator[_Contrast]:
    """The gap between the extreme runs' intervals, in their widths so that units drop out."""
    rows = rows.dropna(subset="value")
    # With --layer, the runs' deepest layers need not be the same one.
    depths = rows.depth.nunique() if "depth" in rows else 0
    if _is_control(measure) or len(rows) < 2 or depths > 1:
        return
    ends = extremes(rows)
    bottom, top = ends[0], ends[-1]
    widths = top.high - top.low + bottom.high - bottom.low
    yield _Contrast(measure, (top.low - bottom.high) / (widths or 1), bottom, top)


def _is_control(measure: str) -> bool:
    return any(measure.startswith(entry.report.controls) for entry in STUDIES)


def _clearest(run: StoredRun, contrasts: list[_Contrast]) -> _Verdict:
    """Judge the runs by their own intervals."""
    if not contrasts:
        count = len(run.info["runs"])
        return _Verdict(
            f"These {count} runs share no score that could be compared, so each stands alone."
        )
    clearest = max(contrasts, key=lambda contrast: contrast.clarity)
    if clearest.clarity > 0:
        return _Verdict(_differ_most_in(run, clearest), is_clear=True)
    if len(contrasts) > _MOST_NAMED:
        return _Verdict(
            f"The runs' intervals overlap on all {len(contrasts)} main scores that they share."
        )
    shared = listed([f"“{contrast.measure}”" for contrast in contrasts])
    return _Verdict(f"The runs could be compared only on {shared}, where their intervals overlap.")


def _differ_most_in(run: StoredRun, contrast: _Contrast) -> str:
    heading = headings(run)
    top = contrast.top
    bottom = contrast.bottom
    text = (
        f"The runs differ most clearly in “{contrast.measure}”: {shown(top)} in "
        f"{heading[top.run]}, against {shown(bottom)} in {heading[bottom.run]}"
        f"{_doubts(run, top.run, bottom.run)}."
    )
    if contrast.measure.startswith("Probe"):
        text += " Read that beside the controls below."
    return text


def _clearest_paired(run: StoredRun) -> Iterator[_Verdict]:
    """Judge the paired difference that lies furthest from 0, allowing for how many there are."""
    rows = [row for _, row in select(run.metrics, "difference").iterrows()]
    if not rows:
        return
    row = max(rows, key=lambda row: _least_size(row, len(rows)))
    is_clear = _least_size(row, len(rows)) > 0
    heading = headings(run)
    if is_clear:
        direction = "higher" if row.value > 0 else "lower"
        claim = f"is {direction} in {heading[row.run]} than in {heading[row.reference]}"
    else:
        claim = f"does not clearly differ between {heading[row.run]} and {heading[row.reference]}"
    if len(rows) > 1:
        claim += f", allowing for its being the clearest of {len(rows)} differences"
    text = (
        f"Paired on the same prompts (n = {row.n:,}), “{row.measure}” {claim}: {points(row)} "
        f"points{_doubts(run, row.run, row.reference)}."
    )
    yield _Verdict(text, is_clear)


def _least_size(difference: Any, best_of: int) -> float:
    """Return how far from 0 a difference is at least, which is above 0 only if it is clear."""
    if difference.value >= 0:
        return least_if_best_of(best_of, difference.value, difference.low)
    return least_if_best_of(best_of, -difference.value, -difference.high)
