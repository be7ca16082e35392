"""Partial-product probes at every layer and site, each beside its controls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from numpy.typing import NDArray

from arithlens.probes.baselines import mixed_digit_sizes
from arithlens.probes.each_site import Layers, each_site
from arithlens.probes.sweep import RANDOM_WEIGHTS
from arithlens.stats.metrics import Estimate, Metric, Metrics, under
from arithlens.studies.products.sample import Sample
from arithlens.studies.products.scorers import SIZES, Digits, Gains, RawValues, Scores, TargetScorer
from arithlens.studies.products.selection import BestPlace
from arithlens.studies.products.targets import Target

IDENTIFIABLE_UP_TO = 0.99


class ProductProbes:
    def __init__(self, sample: Sample, targets: Sequence[Target], d_model: int):
        self._sample, self._d_model = sample, d_model
        self._constants: list[Metric] = []
        self._gains: list[TargetScorer] = []
        by_baseline = sorted(targets, key=_is_egyptian)
        for _, group in groupby(by_baseline, _is_egyptian):
            if kept := self._identifiable(list(group)):
                self._gains.append(Gains(sample, kept))
                self._gains += [Gains(sample, [t], t.fact) for t in kept if t.fact is not None]
        self._digits = Digits(sample, targets)
        self._raw = RawValues(sample, targets, self._digits.regression)

    def _identifiable(self, targets: list[Target]) -> list[Target]:
        """Where the baseline leaves almost no error, a gain would be a ratio of noise."""
        trial, kept = Gains(self._sample, targets), []
        for index, (target, label) in enumerate(zip(targets, trial.labels, strict=True)):
            fit = trial.baseline_r2(index)
            # In a small sample, digits that a fold never saw hide an exact fit from its test rows.
            fits = fit.estimate.value, trial.regression.adjusted_r2[index]
            identifiable = all(r2 <= IDENTIFIABLE_UP_TO for r2 in fits)
            self._constants += [
                fit.where(**label),
                Estimate(int(identifiable)).named("identifiable", **label),
            ]
            kept += [target] * bool(identifiable)
        return kept

    @cached_property
    def _sizes(self) -> dict[TargetScorer, Scores]:
        """A product is smooth in its digits, so a code of their sizes can pass for it."""
        features = mixed_digit_sizes(
            self._sample.operand_digits(), self._d_model, self._sample.seed
        )
        scored = _score([*self._gains, self._digits], {SIZES: features})
        return {scorer: scores for scorer, (scores, _) in scored.items()}

    def baselines(self) -> Metrics:
        """The rows that need no activations."""
        yield from self._constants
        digits = self._digits
        operands = digits.regression.predict(self._sample.operand_digits())
        hits = {"majority": digits.hits(digits.regression.baseline)}
        hits["operands"] = digits.hits(operands.values)
        yield from _labelled(digits, hits)
        for scorer, scores in self._sizes.items():
            yield from (replace(m, name=f"sizes_{m.name}") for m in _labelled(scorer, scores))

    def sweep(
        self,
        activations: Mapping[str, Layers],
        sites: Sequence[str],
        best_only: bool = False,
    ) -> Metrics:
        """`activations` yields [row, site, d_model] by layer, for each series and the control.

        Rows come for each place, then as `best_` metrics for the place chosen on training rows.
        """
        scorers = [*self._gains, self._digits, *[self._raw] * (not best_only)]
        best = {
            (scorer, series): BestPlace(scorer.regression.fold, len(scorer.labels))
            for scorer in scorers
            for series in activations
            if series != RANDOM_WEIGHTS and scorer is not self._raw
        }
        fits = each_site(
            lambda at: _score(scorers, at.by_series), activations, "Fitting product probes"
        )
        for layer, position, scored in fits:
            place = layer, sites[position]
            for scorer, (scores, errors) in scored.items():
                if not best_only:
                    yield from under(_labelled(scorer, scores), layer=layer, site=sites[position])
                for series in (series for series in scores if (scorer, series) in best):
                    pair = {series: scores[series], RANDOM_WEIGHTS: scores[RANDOM_WEIGHTS]}
                    best[scorer, series].offer(place, errors[RANDOM_WEIGHTS] - errors[series], pair)
        for (scorer, series), chosen in best.items():
            yield from _best_rows(scorer, series, chosen, self._sizes[scorer])


def _labelled(scorer: TargetScorer, scores: Scores) -> Metrics:
    for index, label in enumerate(scorer.labels):
        yield from under(scorer.rows(scores, index), **label)


def _is_egyptian(target: Target) -> bool:
    return target.method == "egyptian"


def _score(
    scorers: list[TargetScorer], features: dict[str, NDArray]
) -> dict[TargetScorer, tuple[Scores, Scores]]:
    scored: dict[TargetScorer, tuple[Scores, Scores]] = {scorer: ({}, {}) for scorer in scorers}
    for series, values in features.items():
        found = {each: each.predict(values) for each in {scorer.regression for scorer in scorers}}
        for scorer, (scores, errors) in scored.items():
            scores[series], errors[series] = scorer.score(found[scorer.regression])
    return scored


def _best_rows(scorer: TargetScorer, series: str, chosen: BestPlace, sizes: Scores) -> Metrics:
    for index, label in enumerate(scorer.labels):
        layer, site = chosen.place(index)
        for row in scorer.rows(chosen.scores | sizes, index):
            where = {"layer": layer, "site": site, "chosen_for": series}
            if row.conditions["series"] != SIZES:  # It has no place, and is among the baselines.
                yield replace(row, name=f"best_{row.name}").where(**label, **where)
