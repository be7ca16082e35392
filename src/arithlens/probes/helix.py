"""Curves through the activations of numbers: the helix (Kantamneni and Tegmark, 2025) and rivals.

Each fit returns [number, feature], with every number's row from a fit that left out its fold.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray


def on_circle(values: NDArray, period: int) -> NDArray[np.float64]:
    """Return [value, (cos, sin)] of the angle 2π × value / period."""
    angle = 2 * np.pi * (values % period) / period
    return np.column_stack([np.cos(angle), np.sin(angle)])


def modulus_of(period: float) -> int:
    """After how many whole numbers a wave repeats: 5, for a period of 2.5."""
    return Fraction(period).limit_denominator(1000).numerator


def helix_terms(numbers: NDArray, periods: Sequence[int]) -> NDArray[np.float64]:
    """Return [number, term]: the number n, and cos 2πn/T and sin 2πn/T for each period T."""
    terms = [polynomial_terms(numbers, 1)]
    for period in periods:
        circle = on_circle(numbers, period)
        # At period 2 the sine is always zero.
        terms.append(circle if period > 2 else circle[:, :1])
    return np.hstack(terms)


def polynomial_terms(numbers: NDArray, degree: int) -> NDArray[np.float64]:
    """Return [number, term]: Legendre polynomials of degree 1 and up, with the range as −1 to 1."""
    scaled = 2 * (numbers - numbers.min()) / np.ptp(numbers) - 1
    return np.polynomial.legendre.legvander(scaled, degree)[:, 1:]


def other_periods(periods: Sequence[int]) -> list[int]:
    """Return a rival for each period T: the first unused prime from 1.3 T that divides no T."""
    rivals: list[int] = []
    for period in periods:
        rival = math.ceil(13 * period / 10)
        while not _is_prime(rival) or rival in rivals or _divides_any(rival, periods):
            rival += 1
        rivals.append(rival)
    return rivals


def _is_prime(number: int) -> bool:
    return all(number % divisor != 0 for divisor in range(2, number))


def _divides_any(divisor: int, numbers: Sequence[int]) -> bool:
    return any(number % divisor == 0 for number in numbers)


def fitted(activations: NDArray, terms: NDArray, fold: NDArray) -> NDArray[np.float64]:
    """Predict the activations by least squares, from a constant and [number, term] `terms`."""
    design = np.column_stack([np.ones(len(terms)), terms])
    predicted = np.empty(activations.shape)
    for held_out in np.unique(fold):
        test = fold == held_out
        weights = np.linalg.pinv(design[~test]) @ activations[~test]
        predicted[test] = design[test] @ weights
    return predicted
