"""The ways a target is scored. Each turns one regression's predictions into rows of metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.many_classes import ClassProbes
from arithlens.probes.residual_ridge import Prediction, Regression
from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.stats.intervals import mean, paired_difference, proportion, r_squared, ratio_of_sums
from arithlens.stats.metrics import Metric, Metrics
from arithlens.studies.products.sample import Sample
from arithlens.studies.products.targets import Target

SIZES = "digit_sizes"
# The controls that other series are paired with, and how the name of such a lead ends.
_LEADS = {RANDOM_WEIGHTS: "over_random", SIZES: "over_sizes"}

Scores = Mapping[str, NDArray]
"""By series, [scored row, label]."""


@dataclass(frozen=True)
class Scored:
    """How the probes of one scorer did on one set of features."""

    scores: NDArray
    """[scored row, label]"""
    training_error: NDArray[np.float64]
    """[fold, label], by which a layer and site are chosen."""


class TargetScorer(Protocol):
    regression: Regression
    labels: list[dict[str, str]]
    """For each column of the scores, the conditions that name it in metrics.csv."""

    def score(self, prediction: Prediction) -> Scored:
        """Score what `regression` predicted, row by row."""
        ...

    def rows(self, scores: Scores, label: int) -> Metrics:
        """Yield the metrics of every series, for one column of the scores."""
        ...


class Gains:
    """The share of the baseline's squared error that activations remove.

    The scores are squared errors, and a gain is 1 − SSE(baseline and activations) / SSE(baseline).
    """

    def __init__(self, sample: Sample, targets: Sequence[Target], facts: NDArray | None = None):
        """With `facts`, the folds hold out digit facts and not operand pairs."""
        baseline = sample.baseline(whole_operands=targets[0].is_egyptian)
        sample.require_enough(baseline.shape[1])
        self.regression = Regression(values_of(targets), sample.split(facts), baseline, facts)
        split = "pair" if facts is None else "fact"
        self.labels = [_label(target, split) for target in targets]
        # A fact split generalises over facts, so those are what its intervals resample.
        groups = sample.pair if facts is None else facts
        self._groups = groups[self.regression.rows]
        self._baseline_errors = (self.regression.truth - self.regression.baseline) ** 2

    def score(self, prediction: Prediction) -> Scored:
        errors = (self.regression.truth - prediction.values) ** 2
        return Scored(errors, prediction.training_error)

    def rows(self, scores: Scores, label: int) -> Metrics:
        baseline_errors = self._baseline_errors[:, label]
        for series in scores:
            errors = scores[series][:, label]
            share = ratio_of_sums(baseline_errors - errors, baseline_errors, self._groups)
            yield share.named("gain", series=series)
            for control in _controls_for(series, scores):
                lead = ratio_of_sums(
                    scores[control][:, label] - errors, baseline_errors, self._groups
                )
                yield lead.named(f"gain_{_LEADS[control]}", series=series)

    def baseline_r2(self, label: int) -> Metric:
        """Return the held-out R² of the baseline alone."""
        truth = self.regression.truth[:, label]
        predicted = self.regression.baseline[:, label]
        return r_squared(truth, predicted, self._groups).named("baseline_r2")


class Digits:
    """The digit probe, for each digit of each target. The scores say whether it was right."""

    def __init__(self, sample: Sample, targets: Sequence[Target]):
        self.labels = []
        digits = []
        for target in targets:
            for position, values in target.digits().items():
                self.labels.append(_label(target) | {"position": position})
                digits.append(values)
        # The targets' values come along, so that `RawValues` needs no factorisation of its own.
        self._probes = ClassProbes(digits, sample.split(), numbers=values_of(targets))
        self.regression = self._probes.regression
        self._truth = np.column_stack(digits)[self.regression.rows]
        self._groups = sample.pair[self.regression.rows]

    def score(self, prediction: Prediction) -> Scored:
        predicted = [digit.predicted() for digit in self._probes.scores(prediction)]
        hits = np.column_stack(predicted) == self._truth
        return Scored(hits, self._probes.training_error(prediction))

    def rows(self, scores: Scores, label: int) -> Metrics:
        for series in scores:
            hits = scores[series][:, label]
            yield proportion(hits, self._groups).named("digit_accuracy", series=series)
            for control in _controls_for(series, scores):
                lead = paired_difference(hits, scores[control][:, label], self._groups)
                yield lead.named(f"digit_accuracy_{_LEADS[control]}", series=series)


class RawValues:
    """Plain ridge for the targets' values, with no baseline. The scores are its predictions."""

    def __init__(self, sample: Sample, targets: Sequence[Target], regression: Regression):
        """The last columns of `regression` are the values of `targets`."""
        self.regression = regression
        self.labels = [_label(target) for target in targets]
        # Indices copy these columns, where a slice would keep every digit's columns alive.
        self._columns = np.arange(-len(targets), 0)
        self._truth = regression.truth[:, self._columns]
        self._groups = sample.pair[regression.rows]

    def score(self, prediction: Prediction) -> Scored:
        columns = self._columns
        return Scored(prediction.values[:, columns], prediction.training_error[:, columns])

    def rows(self, scores: Scores, label: int) -> Metrics:
        truth = self._truth[:, label]
        for series in scores:
            predicted = scores[series][:, label]
            yield r_squared(truth, predicted, self._groups).named("r2", series=series)
            yield mean(abs(truth - predicted), self._groups).named("mae", series=series)


def values_of(targets: Sequence[Target]) -> NDArray[np.float64]:
    """Return the targets' values as [row, target]."""
    return np.stack([target.values for target in targets], axis=1).astype(np.float64)


def _label(target: Target, split: str = "pair") -> dict[str, str]:
    return {"target": target.name, "method": target.method, "split": split}


def _controls_for(series: str, scores: Scores) -> list[str]:
    """Return the controls among `scores` that `series` is paired with. A control has none."""
    if series in _LEADS:
        return []
    return [control for control in _LEADS if control in scores]
