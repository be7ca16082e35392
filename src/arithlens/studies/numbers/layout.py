"""The layout of numbers at one layer: its spectrum, helix, circles, digits and residues."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.circles import nearest_residues, read_circles
from arithlens.probes.helix import (
    fitted,
    helix_terms,
    modulus_of,
    on_circle,
    other_periods,
    polynomial_terms,
)
from arithlens.probes.many_classes import predict_classes
from arithlens.probes.spectrum import Spectrum
from arithlens.stats.intervals import proportion, ratio_of_sums
from arithlens.stats.metrics import Estimate, Metric, Metrics
from arithlens.studies.numbers.verdicts import beats_control

BASES = range(2, 17)
_LARGEST_MODULUS = 100


def spectrum_metrics(spectrum: Spectrum) -> Metrics:
    for period, share in zip(spectrum.periods, spectrum.power, strict=True):
        yield Estimate(share).named("power", period=period)
    for index in np.flatnonzero(spectrum.is_peak):
        yield Estimate(spectrum.heights[index]).named("peak", period=spectrum.periods[index])


def beyond_control(trained: Spectrum, untrained: Spectrum) -> Spectrum:
    """With only the peaks that beat random weights."""
    beats = list(map(beats_control, trained.power, untrained.power, untrained.is_peak))
    return replace(trained, is_peak=trained.is_peak & beats)


@dataclass(frozen=True)
class _Digit:
    base: int
    place: int
    """0 for the units."""
    values: NDArray[np.int64]


@dataclass(frozen=True)
class Layout:
    numbers: NDArray[np.int64]
    periods: list[int]
    fold: NDArray[np.int64]

    def moduli(self, peaks: Iterable[float]) -> list[int]:
        """Those of the peaks and of the helix, if each residue has a few numbers."""
        largest = min(_LARGEST_MODULUS, len(self.numbers) // 2)
        return sorted(m for m in {*map(modulus_of, peaks), *self.periods} if m <= largest)

    def curves(self, activations: NDArray) -> Metrics:
        """The share of held-out variance that the helix explains, and each of its rivals."""
        helix = helix_terms(self.numbers, self.periods)
        terms = {
            "mean": helix[:, :0],
            "helix": helix,
            "other_periods": helix_terms(self.numbers, other_periods(self.periods)),
            "polynomial": polynomial_terms(self.numbers, helix.shape[1]),
        }
        errors = {}
        for curve, of_curve in terms.items():
            residuals = activations - fitted(activations, of_curve, self.fold)
            errors[curve] = (residuals**2).sum(1)

        total = errors.pop("mean")
        for curve, error in errors.items():
            explained = ratio_of_sums(total - error, total, self.numbers)
            yield explained.named("variance_explained", curve=curve)
            if curve != "helix":
                lead = ratio_of_sums(error - errors["helix"], total, self.numbers)
                yield lead.named("helix_advantage", curve=curve)

    def circles(self, activations: NDArray) -> tuple[list[Metric], NDArray[np.float64]]:
        """Scores for each period and digit, and the helix's [period, number, (cos, sin)]."""
        periods = [*self.periods, *other_periods(self.periods)]
        digits = self._digits()
        # One fit reads them all: a circle for each period, and then one for each digit.
        targets = [(self.numbers, period) for period in periods]
        targets += [(digit.values, digit.base) for digit in digits]
        points = read_circles(activations, targets, self.fold)

        metrics = list(map(self._circle_fit, periods, points[: len(periods)]))
        metrics += self._digit_accuracies(digits, points[len(periods) :])
        return metrics, points[: len(self.periods)]

    def residues(self, activations: NDArray, moduli: list[int]) -> Metrics:
        if not moduli:
            return
        truth = self.numbers % np.array(moduli)[:, None]
        hits = np.empty(truth.shape, bool)
        for fold in np.unique(self.fold):
            is_test = self.fold == fold
            predicted = predict_classes(activations, list(truth), ~is_test)
            hits[:, is_test] = predicted[:, is_test] == truth[:, is_test]
        for modulus, by_number in zip(moduli, hits, strict=True):
            yield proportion(by_number, self.numbers).named("residue_accuracy", modulus=modulus)

    def _digits(self) -> list[_Digit]:
        """In every base, those that vary."""
        digits = []
        for base in BASES:
            for place in range(len(np.base_repr(self.numbers.max(), base))):
                values = self.numbers // base**place % base
                if (values != values[0]).any():
                    digits.append(_Digit(base, place, values))
        return digits

    def _circle_fit(self, period: int, points: NDArray) -> Metric:
        true = on_circle(self.numbers, period)
        error = ((true - points) ** 2).sum(1)
        total = ((true - true.mean(0)) ** 2).sum(1)
        return ratio_of_sums(total - error, total, self.numbers).named("circle_r2", period=period)

    def _digit_accuracies(self, digits: list[_Digit], points: NDArray) -> Metrics:
        """For each digit, and then for all of a base's digits together."""
        all_right = {base: np.ones(len(self.numbers), bool) for base in BASES}
        for digit, of_digit in zip(digits, points, strict=True):
            hits = nearest_residues(of_digit, digit.base) == digit.values
            all_right[digit.base] &= hits
            share = proportion(hits, self.numbers)
            yield share.named("digit_accuracy", base=digit.base, place=digit.place)
        for base, hits in all_right.items():
            yield proportion(hits, self.numbers).named("number_accuracy", base=base)
