"""For each answer digit, a probe for the true digit beside the one that the model wrote."""

from collections.abc import Mapping, Sequence

from numpy.typing import NDArray

from arithlens.probes.baselines import no_features
from arithlens.probes.each_site import Features, Layers, each_site
from arithlens.probes.linear import settled
from arithlens.probes.many_classes import ClassProbes
from arithlens.probes.residual_ridge import Fold
from arithlens.probes.series import MAJORITY
from arithlens.stats.intervals import auroc, proportion
from arithlens.stats.metrics import Metric, Metrics, under
from arithlens.studies.products.sample import Sample
from arithlens.tasks.answer_digits import Written

_FEWEST_TRAINING_ROWS = 20


def link_to_output(sample: Sample, written: Written, activations: Mapping[str, Layers]) -> Metrics:
    """Yield, for each answer digit, how the model did and how a probe does where it was wrong.

    `activations` yields [row, digit, d_model] by layer, read just before each written digit.
    """
    digits: dict[int, _AnswerDigit] = {}
    for index in range(len(written.positions)):
        folds = sample.split(usable=written.emitted[:, index] >= 0)
        if _has_enough_rows(folds):
            digits[index] = _AnswerDigit(sample, written, index, folds)

    for digit in digits.values():
        yield from digit.model_rows()
        yield from digit.probe_rows(no_features(len(sample.pair)), MAJORITY)
        yield from digit.probe_rows(sample.operand_digits(), "operands")

    def fit(site: Features) -> list[Metric]:
        if site.position not in digits:
            return []
        [(series, features)] = site.by_series.items()
        return under(digits[site.position].probe_rows(features, series), layer=site.layer)

    what = "Fitting probes on the model's own answers"
    for series, layers in activations.items():
        for _, _, rows in each_site(fit, {series: layers}, what):
            yield from rows


def _has_enough_rows(folds: Sequence[Fold]) -> bool:
    if not folds:
        return False
    return all(len(fold.train) >= _FEWEST_TRAINING_ROWS and len(fold.test) > 0 for fold in folds)


class _AnswerDigit:
    """One position of the answer, on the rows where the model wrote a digit there."""

    def __init__(self, sample: Sample, written: Written, index: int, folds: Sequence[Fold]):
        self._probe = ClassProbes([written.truth[:, index]], folds)
        self._position = written.positions[index]
        rows = self._probe.regression.rows
        self._groups = sample.pair[rows]
        self._truth = written.truth[rows, index]
        self._emitted = written.emitted[rows, index]
        self._confidence = written.confidence[rows, index]
        self._is_wrong = self._truth != self._emitted

    def model_rows(self) -> Metrics:
        """Return how often the model is right, and how well its own doubt predicts its errors."""
        rows = [
            proportion(~self._is_wrong, self._groups).named("emitted_accuracy"),
            *self._error_auroc(-self._confidence),
        ]
        return under(rows, position=self._position, series="model")

    def probe_rows(self, features: NDArray, series: str) -> Metrics:
        """Fit the probe on [row, feature] `features`, and compare it with what was written."""
        [scores] = self._probe.scores(self._probe.regression.predict(features))
        hits = scores.predicted() == self._truth
        disagreement = settled(scores.odds_against(self._emitted))
        is_wrong = self._is_wrong
        rows = [
            proportion(hits, self._groups).named("true_digit_accuracy"),
            proportion(hits[is_wrong], self._groups[is_wrong]).named("decodable_when_wrong"),
            *self._error_auroc(disagreement),
        ]
        return under(rows, position=self._position, series=series)

    def _error_auroc(self, alarm: NDArray) -> Metrics:
        """Yield how well a high `alarm` tells wrong digits from right ones, if there are both."""
        if self._is_wrong.any() and not self._is_wrong.all():
            estimate = auroc(self._is_wrong, alarm, self._groups, self._probe.regression.fold)
            yield estimate.named("error_auroc")
