"""For each answer digit, a probe for the true digit beside the one that the model wrote."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.each_site import Features, Layers, each_site
from arithlens.probes.linear import predicted_classes, settled
from arithlens.probes.residual_ridge import Regression
from arithlens.stats.intervals import auroc, proportion
from arithlens.stats.metrics import Metric, Metrics, under
from arithlens.studies.products.sample import Sample
from arithlens.tasks.answer_digits import Written

_FEWEST_ROWS = 20


class _Digit:
    def __init__(self, sample: Sample, written: Written, index: int):
        folds = sample.split(usable=written.emitted[:, index] >= 0)
        self.regression = Regression(np.eye(10)[written.truth[:, index]], folds)
        rows = self.regression.rows
        self._position, self._groups = written.positions[index], sample.pair[rows]
        self._truth, self._emitted = written.truth[rows, index], written.emitted[rows, index]
        self._wrong = self._truth != self._emitted
        self._doubt = -written.confidence[rows, index]

    def own_rows(self) -> Metrics:
        where = {"position": self._position, "series": "model"}
        yield proportion(~self._wrong, self._groups).named("emitted_accuracy", **where)
        yield from under(self._predicts_errors(self._doubt), **where)

    def probe_rows(self, scores: NDArray, series: str) -> Metrics:
        right, wrong = predicted_classes(scores) == self._truth, self._wrong
        disagreement = settled(scores.max(axis=1) - scores[np.arange(len(scores)), self._emitted])
        rows = [
            proportion(right, self._groups).named("true_digit_accuracy"),
            proportion(right[wrong], self._groups[wrong]).named("decodable_when_wrong"),
            *self._predicts_errors(disagreement),
        ]
        return under(rows, position=self._position, series=series)

    def _predicts_errors(self, alarm: NDArray) -> Metrics:
        if self._wrong.any() and not self._wrong.all():
            found = auroc(self._wrong, alarm, self._groups, self.regression.fold)
            yield found.named("error_auroc")


def link_to_output(
    sample: Sample,
    written: Written,
    activations: Mapping[str, Layers],
) -> Metrics:
    """`activations` yields [row, digit, d_model] by layer, read just before each written digit."""
    digits = {}
    for index in range(len(written.positions)):
        folds = sample.split(usable=written.emitted[:, index] >= 0)
        if folds and min(len(f.train) for f in folds) >= _FEWEST_ROWS and len(folds[0].test):
            digit = digits[index] = _Digit(sample, written, index)
            yield from digit.own_rows()
            yield from digit.probe_rows(digit.regression.baseline, "majority")
            operands = digit.regression.predict(sample.operand_digits())
            yield from digit.probe_rows(operands.values, "operands")

    def fit(at: Features) -> list[Metric]:
        ((series, features),) = at.by_series.items()
        if not (digit := digits.get(at.position)):
            return []
        return under(
            digit.probe_rows(digit.regression.predict(features).values, series), layer=at.layer
        )

    for series, layers in activations.items():
        for *_, found in each_site(
            fit, {series: layers}, "Fitting probes on the model's own answers"
        ):
            yield from found
