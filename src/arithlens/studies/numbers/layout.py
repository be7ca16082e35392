"""The layout of numbers at one layer: its spectrum, helix, circles, digits and residues."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.circles import nearest_residues, read_circles
from arithlens.probes.helix import fitted, helix_terms, on_circle, other_periods, polynomial_terms
from arithlens.probes.many_classes import predict_classes
from arithlens.probes.spectrum import Spectrum
from arithlens.stats.intervals import gain, proportion
from arithlens.stats.metrics import Estimate, Metric, Metrics
from arithlens.studies.numbers.verdicts import beats_control

BASES = range(2, 17)
_LARGEST_MODULUS = 100


def spectrum_metrics(found: Spectrum) -> Metrics:
    for period, share in zip(found.periods, found.power, strict=True):
        yield Estimate(share).named("power", period=period)
    for index in np.flatnonzero(found.is_peak):
        period = found.periods[index]
        yield Estimate(found.heights[index]).named("peak", period=period)


def beyond_control(own: Spectrum, untrained: Spectrum) -> Spectrum:
    """With only the peaks that beat random weights."""
    beats = list(map(beats_control, own.power, untrained.power, untrained.is_peak))
    return replace(own, is_peak=own.is_peak & beats)


def modulus_of(period: float) -> int:
    """After how many whole numbers a wave repeats: 5, for a period of 2.5."""
    return Fraction(period).limit_denominator(1000).numerator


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
        errors = {
            curve: ((activations - fitted(activations, own, self.fold)) ** 2).sum(1)
            for curve, own in terms.items()
        }
        total = errors.pop("mean")
        for curve, own in errors.items():
            yield gain(total - own, total, self.numbers).named("variance_explained", curve=curve)
            if curve != "helix":
                lead = gain(own - errors["helix"], total, self.numbers)
                yield lead.named("helix_advantage", curve=curve)

    def circles(self, activations: NDArray) -> tuple[list[Metric], NDArray[np.float64]]:
        """Scores for each period and digit, and the helix's [period, number, (cos, sin)]."""
        periods = [*self.periods, *other_periods(self.periods)]
        digits = {
            (base, place): own
            for base in BASES
            for place in range(len(np.base_repr(self.numbers.max(), base)))
            if np.ptp(own := self.numbers // base**place % base)
        }
        wanted = [(self.numbers, period) for period in periods]
        wanted += [(own, base) for (base, _), own in digits.items()]
        points, metrics = read_circles(activations, wanted, self.fold), []
        for period, read in zip(periods, points, strict=False):
            true = on_circle(self.numbers, period)
            errors, total = (((true - guess) ** 2).sum(1) for guess in (read, true.mean(0)))
            r_squared = gain(total - errors, total, self.numbers)
            metrics.append(r_squared.named("circle_r2", period=period))
        all_right = {base: np.ones(len(self.numbers), bool) for base in BASES}
        for ((base, place), own), read in zip(digits.items(), points[len(periods) :], strict=True):
            hits = nearest_residues(read, base) == own
            all_right[base] &= hits
            share = proportion(hits, self.numbers)
            metrics.append(share.named("digit_accuracy", base=base, place=place))
        for base, hits in all_right.items():
            metrics.append(proportion(hits, self.numbers).named("number_accuracy", base=base))
        return metrics, points[: len(self.periods)]

    def residues(self, activations: NDArray, moduli: list[int]) -> Metrics:
        if not moduli:
            return
        truth = self.numbers % np.array(moduli)[:, None]
        hits = np.empty(truth.shape, bool)
        for test in (self.fold == each for each in np.unique(self.fold)):
            hits[:, test] = (predict_classes(activations, list(truth), ~test) == truth)[:, test]
        for modulus, own in zip(moduli, hits, strict=True):
            yield proportion(own, self.numbers).named("residue_accuracy", modulus=modulus)
