"""Scoring steered answers, and choosing doses on validation prompts.

A table has one row per prompt and intervention. `says` is the sign that its output starts with:
-1, 1, or 0 for neither. `said` is the same without any intervention.
"""

import pandas as pd

from arithlens.answers.outcomes import MAGNITUDE_RIGHT, SIGN_RIGHT
from arithlens.datasets.subtraction import A_SMALLER
from arithlens.stats.intervals import mean, paired_difference, proportion
from arithlens.stats.metrics import Estimate, Metrics, under

SUM = "a+b"
"""The case of the sums on which a minus is spurious."""
# The class means are at most two standard deviations apart.
SEARCH_DOSE = 2.0


def _flipped(rows: pd.DataFrame) -> pd.Series:
    return rows.says * rows.said == -1


def _opposed(rows: pd.DataFrame) -> pd.DataFrame:
    """The prompts whose own sign is the one that the dose pushes away from."""
    return rows[rows.said * rows.dose > 0]


def _sign_right(rows: pd.DataFrame) -> pd.Series:
    return rows.says == rows.case.map({A_SMALLER: -1}).fillna(1)


def best_dose(validation: pd.DataFrame) -> float:
    """The dose with the most right signs; of equals, the smallest."""
    scores = _sign_right(validation).groupby(validation.dose).mean()
    return float(min(scores.index[scores == scores.max()], key=abs))


def flipping_dose(validation: pd.DataFrame) -> float:
    """The smallest dose that flips nearly as many signs as any."""
    opposed = _opposed(validation)
    # Counts, not rates: a dose may oppose only a handful of answers.
    flips = _flipped(opposed).groupby(opposed.dose).sum()
    if not flips.any():
        candidates = opposed if len(opposed) else validation
        return float(max(candidates.dose, key=abs))
    return float(min(flips.index[flips >= 0.9 * flips.max()], key=lambda d: (abs(d), -d)))


def steering_metrics(answers: pd.DataFrame, random: pd.DataFrame, layer: int) -> Metrics:
    """Every intervention's figures, then the direction against the `random` ones."""
    for (series, dose), rows in pd.concat([answers, random]).groupby(
        ["series", "dose"], dropna=False
    ):
        where = {"series": series, "dose": dose}
        where["layer"] = layer if series in ("direction", "random") else None
        yield from under(response_metrics(rows), **where)
    for dose, rivals in random.groupby("dose"):
        steered = answers[(answers.series == "direction") & (answers.dose == dose)]
        where = {"series": "direction", "dose": dose, "layer": layer}
        yield from under(against_random(steered, rivals), **where)


def response_metrics(rows: pd.DataFrame) -> Metrics:
    """The figures of one intervention."""
    decoded = "outcome" in rows and rows.outcome.notna().all()
    subtractions = rows[rows.case != SUM]
    for case, of_case in [("a-b", subtractions), *rows.groupby("case")]:
        shares = {"minus_rate": of_case.says == -1, "opening_sign_accuracy": _sign_right(of_case)}
        if decoded:
            shares["sign_accuracy"] = of_case.outcome.isin(SIGN_RIGHT)
            shares["answer_accuracy"] = of_case.outcome == "correct"
            shares["magnitude_accuracy"] = of_case.outcome.isin(MAGNITUDE_RIGHT)
        for metric, hits in shares.items():
            yield proportion(hits, of_case.pair).named(metric, case=case)
        if not decoded:
            # With no whole answer it is unknown, which the run format shows as an empty row.
            yield proportion([], []).named("sign_accuracy", case=case)
        if len(opposed := _opposed(of_case)):
            yield proportion(_flipped(opposed), opposed.pair).named("flip_rate", case=case)
        if of_case.margin.notna().all():
            yield mean(of_case.margin, of_case.pair).named("margin", case=case)
    if decoded:
        broken = rows[(rows.case == A_SMALLER) & (rows.said != -1)]
        yield proportion(broken.outcome == "correct", broken.pair).named(
            "repair_rate", case=A_SMALLER
        )


def against_random(steered: pd.DataFrame, random: pd.DataFrame) -> Metrics:
    """Flips along the direction, beside those along each random one, at one dose."""
    steered = _opposed(steered[steered.case != SUM])
    random = _opposed(random[random.case != SUM])
    if steered.empty or random.empty:
        return
    by_direction = _flipped(steered)
    by_random = _flipped(random)
    typical = by_random.groupby(random.item).mean().reindex(steered.item, fill_value=0)
    yield paired_difference(by_direction, typical, steered.pair).named("flips_over_random")
    rates = by_random.groupby(random.direction).mean()
    yield Estimate(rates.max(), n=len(rates)).named("strongest_random_flip_rate")
    yield Estimate((rates >= by_direction.mean()).sum(), n=len(rates)).named("random_as_strong")
