"""Partial-product probes at every layer and site, each beside its controls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from numpy.typing import NDArray

from arithlens.probes.baselines import mixed_digit_sizes, no_features
from arithlens.probes.each_site import Features, Layers, each_site
from arithlens.probes.series import MAJORITY, RANDOM_WEIGHTS
from arithlens.stats.metrics import Estimate, Metric, Metrics, under
from arithlens.studies.products.sample import Sample
from arithlens.studies.products.scorers import (
    SIZES,
    Digits,
    Gains,
    RawValues,
    Scored,
    Scores,
    TargetScorer,
)
from arithlens.studies.products.selection import BestPlace, Place
from arithlens.studies.products.targets import Target

IDENTIFIABLE_UP_TO = 0.99
"""The highest R² of the baseline alone at which a target still gets a gain."""


class ProductProbes:
    """The probes for some targets on one sample, which can be fitted on any activations."""

    def __init__(self, sample: Sample, targets: Sequence[Target], d_model: int):
        self._sample = sample
        self._d_model = d_model
        self._identifiability: list[Metric] = []
        self._gains: list[Gains] = []
        # Egyptian targets have a larger baseline, and so a regression of their own.
        self._add_gains([target for target in targets if not target.is_egyptian])
        self._add_gains([target for target in targets if target.is_egyptian])
        self._digits = Digits(sample, targets)
        self._raw = RawValues(sample, targets, self._digits.regression)

    def baselines(self) -> Metrics:
        """Yield the rows that need no activations."""
        yield from self._identifiability
        controls = {
            MAJORITY: no_features(len(self._sample.pair)),
            "operands": self._sample.operand_digits(),
        }
        hits = {}
        for series, features in controls.items():
            hits[series] = self._digits.score(self._digits.regression.predict(features)).scores
        yield from _rows(self._digits, hits)
        for scorer, scored in self._digit_sizes.items():
            for row in _rows(scorer, {SIZES: scored.scores}):
                yield replace(row, name=f"sizes_{row.name}")

    def sweep(
        self, activations: Mapping[str, Layers], sites: Sequence[str], best_only: bool = False
    ) -> Metrics:
        """Yield rows for each place, then `best_` rows for the place chosen on training rows.

        `activations` yields [row, site, d_model] by layer, for each series and for random weights.
        """
        scorers: list[TargetScorer] = [*self._gains, self._digits]
        best = [
            BestPlace(scorer, series)
            for scorer in scorers
            for series in activations
            if series != RANDOM_WEIGHTS
        ]
        if not best_only:
            scorers.append(self._raw)

        fits = each_site(partial(_score_site, scorers), activations, "Fitting product probes")
        for layer, position, by_scorer in fits:
            place = Place(layer, sites[position])
            for choice in best:
                choice.offer(place, by_scorer[choice.scorer])
            if not best_only:
                yield from _rows_at(place, by_scorer)
        for choice in best:
            yield from self._best_rows(choice)

    def _add_gains(self, targets: list[Target]) -> None:
        """Add the scorers for targets that share a baseline: by pair, and each cell's by fact."""
        if not targets:
            return
        trial = Gains(self._sample, targets)
        identifiable = []
        for index, target in enumerate(targets):
            held_out_r2 = trial.baseline_r2(index)
            # Where the baseline leaves almost no error, a gain would be a ratio of noise. In a
            # small sample, digits that a fold never saw hide an exact fit from its test rows.
            is_identifiable = (
                held_out_r2.estimate.value <= IDENTIFIABLE_UP_TO
                and trial.regression.adjusted_r2[index] <= IDENTIFIABLE_UP_TO
            )
            verdict = Estimate(int(is_identifiable)).named("identifiable")
            self._identifiability += under([held_out_r2, verdict], **trial.labels[index])
            if is_identifiable:
                identifiable.append(target)

        if identifiable:
            self._gains.append(Gains(self._sample, identifiable))
        for target in identifiable:
            if target.fact is not None:
                self._gains.append(Gains(self._sample, [target], target.fact))

    @cached_property
    def _digit_sizes(self) -> dict[TargetScorer, Scored]:
        """The control for a smooth code of the digits' sizes, which can pass for a product."""
        digits = self._sample.operand_digits()
        features = mixed_digit_sizes(digits, self._d_model, self._sample.seed)
        return _score([*self._gains, self._digits], features)

    def _best_rows(self, choice: BestPlace) -> Metrics:
        scorer = choice.scorer
        scores = {**choice.scores, SIZES: self._digit_sizes[scorer].scores}
        for index, label in enumerate(scorer.labels):
            place = choice.commonest_place(index)
            where = {"layer": place.layer, "site": place.site, "chosen_for": choice.series}
            for row in scorer.rows(scores, index):
                # Digit sizes have no place, and their own rows are among the baselines.
                if row.conditions["series"] != SIZES:
                    yield replace(row, name=f"best_{row.name}").where(**label, **where)


def _score(scorers: Sequence[TargetScorer], features: NDArray) -> dict[TargetScorer, Scored]:
    """Score [row, feature] `features` in every way. A shared regression is fitted only once."""
    regressions = {scorer.regression for scorer in scorers}
    predictions = {regression: regression.predict(features) for regression in regressions}
    return {scorer: scorer.score(predictions[scorer.regression]) for scorer in scorers}


def _score_site(
    scorers: Sequence[TargetScorer], site: Features
) -> dict[TargetScorer, dict[str, Scored]]:
    """Score the features at one site, by scorer and then by series."""
    by_scorer: dict[TargetScorer, dict[str, Scored]] = {scorer: {} for scorer in scorers}
    for series, features in site.by_series.items():
        for scorer, scored in _score(scorers, features).items():
            by_scorer[scorer][series] = scored
    return by_scorer


def _rows_at(place: Place, by_scorer: Mapping[TargetScorer, Mapping[str, Scored]]) -> Metrics:
    for scorer, by_series in by_scorer.items():
        scores = {series: scored.scores for series, scored in by_series.items()}
        yield from under(_rows(scorer, scores), layer=place.layer, site=place.site)


def _rows(scorer: TargetScorer, scores: Scores) -> Metrics:
    for index, label in enumerate(scorer.labels):
        yield from under(scorer.rows(scores, index), **label)
