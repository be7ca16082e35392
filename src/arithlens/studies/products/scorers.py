"""The ways a target is scored. Each turns one regression's predictions into rows of metrics."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from arithlens.probes.linear import settled
from arithlens.probes.residual_ridge import Prediction, Regression
from arithlens.probes.sweep import RANDOM_WEIGHTS
from arithlens.stats.intervals import gain, mean, paired_difference, proportion, r_squared
from arithlens.stats.metrics import Metric, Metrics
from arithlens.studies.products.sample import Sample
from arithlens.studies.products.targets import Target

SIZES = "digit_sizes"

Scores = dict[str, NDArray]
"""By series, [scored row, label]."""


class TargetScorer(Protocol):
    regression: Regression
    labels: list[dict[str, str]]

    def score(self, found: Prediction) -> tuple[NDArray, NDArray]:
        """[scored row, label] scores, and the [fold, label] training error."""
        ...

    def rows(self, scores: Scores, label: int) -> Metrics: ...


_LEADS = {RANDOM_WEIGHTS: "over_random", SIZES: "over_sizes"}


def _controls(scores: Scores, series: str) -> list[tuple[str, NDArray]]:
    """The controls among `scores` that `series` is paired with, by their metrics' ending."""
    return [(end, scores[c]) for c, end in _LEADS.items() if c in scores and series not in _LEADS]


def values_of(targets: Sequence[Target]) -> NDArray[np.float64]:
    return np.stack([target.values for target in targets], axis=1).astype(np.float64)


def _label(target: Target, split: str = "pair") -> dict[str, str]:
    return {"target": target.name, "method": target.method, "split": split}


class Gains:
    """The share of the baseline's squared error that activations remove."""

    def __init__(self, sample: Sample, targets: Sequence[Target], facts: NDArray | None = None):
        baseline = sample.baseline(whole_operands=targets[0].method == "egyptian")
        sample.require_enough(baseline.shape[1])
        self.regression = Regression(values_of(targets), sample.split(facts), baseline, facts)
        self.labels = [_label(target, "pair" if facts is None else "fact") for target in targets]
        # A fact split generalises over facts, so those are what its intervals resample.
        self._groups = (sample.pair if facts is None else facts)[self.regression.rows]
        self._baseline_error = (self.regression.truth - self.regression.baseline) ** 2

    def score(self, found: Prediction) -> tuple[NDArray, NDArray]:
        return (self.regression.truth - found.values) ** 2, found.training_error

    def rows(self, scores: Scores, label: int) -> Metrics:
        baseline = self._baseline_error[:, label]
        for series, errors in scores.items():
            found = gain(baseline - errors[:, label], baseline, self._groups)
            yield found.named("gain", series=series)
            for end, control in _controls(scores, series):
                lead = gain(control[:, label] - errors[:, label], baseline, self._groups)
                yield lead.named(f"gain_{end}", series=series)

    def baseline_r2(self, label: int) -> Metric:
        truth, guess = self.regression.truth[:, label], self.regression.baseline[:, label]
        return r_squared(truth, guess, self._groups).named("baseline_r2")


class RawValues:
    """Plain ridge, with no baseline. Its targets are the first columns of `regression`."""

    def __init__(self, sample: Sample, targets: Sequence[Target], regression: Regression):
        self.regression, self.labels = regression, [_label(target) for target in targets]
        self._groups = sample.pair[regression.rows]

    def score(self, found: Prediction) -> tuple[NDArray, NDArray]:
        own = list(range(len(self.labels)))  # A slice would keep every digit column alive.
        return found.values[:, own], found.training_error[:, own]

    def rows(self, scores: Scores, label: int) -> Metrics:
        truth = self.regression.truth[:, label]
        for series, predictions in scores.items():
            guess = predictions[:, label]
            yield r_squared(truth, guess, self._groups).named("r2", series=series)
            yield mean(abs(truth - guess), self._groups).named("mae", series=series)


class Digits:
    """A ten-way probe per digit: ridge on one-hot labels, in the raw values' factorisation."""

    def __init__(self, sample: Sample, targets: Sequence[Target]):
        digits = [(target, *each) for target in targets for each in target.digits().items()]
        labels = np.stack([values for *_, values in digits], axis=1)
        one_hot = rearrange(np.eye(10)[labels], "row digit value -> row (digit value)")
        self.regression = Regression(np.hstack([values_of(targets), one_hot]), sample.split())
        self.labels = [_label(target) | {"position": place} for target, place, _ in digits]
        self._truth = labels[self.regression.rows]
        self._groups = sample.pair[self.regression.rows]

    def score(self, found: Prediction) -> tuple[NDArray, NDArray]:
        return self.hits(found.values), self._by_digit(found.training_error).sum(axis=2)

    def hits(self, predictions: NDArray) -> NDArray:
        return settled(self._by_digit(predictions)).argmax(axis=2) == self._truth

    def rows(self, scores: Scores, label: int) -> Metrics:
        for series, hits in scores.items():
            share = proportion(hits[:, label], self._groups)
            yield share.named("digit_accuracy", series=series)
            for end, control in _controls(scores, series):
                lead = paired_difference(hits[:, label], control[:, label], self._groups)
                yield lead.named(f"digit_accuracy_{end}", series=series)

    def _by_digit(self, columns: NDArray) -> NDArray:
        one_hot = columns[:, -10 * len(self.labels) :]
        return rearrange(one_hot, "row (digit value) -> row digit value", value=10)
