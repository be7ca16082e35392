"""The Fourier spectrum of activations along consecutive numbers (Zhou et al., 2024).

For N numbers with centred activations x_n, the density of the wave with k cycles is
|Σ_n x_n exp(−2πikn / N)|², summed over the features. Its period is N / k.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import signal, stats

# A wave's height is measured against this many waves on each side of it.
_NEIGHBOURS = 8
_LEAST_HEIGHT = 2
# The share of spectra of noise that may show a peak.
_FALSE_PEAKS = 0.01
# Less than this share of the power is rounding.
_NOTHING = 1e-8


@dataclass(frozen=True)
class Spectrum:
    """Entry k of each array is the wave that makes k + 1 cycles over the numbers."""

    periods: NDArray[np.float64]
    power: NDArray[np.float64]
    """Each period's share of the variance."""
    heights: NDArray[np.float64]
    """Its power over the median of its neighbours', once a straight line is taken out."""
    is_peak: NDArray[np.bool_]


def spectrum(activations: NDArray) -> Spectrum:
    """Return the spectrum of [number, feature] `activations`, with its peaks."""
    count = len(activations)
    cycles = np.arange(1, count // 2 + 1)
    centred = activations - activations.mean(axis=0, dtype=np.float64)
    # By Parseval's theorem, this is the sum of the densities at all frequencies.
    total = count * (centred**2).sum()
    if total == 0:
        total = 1
    # Every wave but that of period 2 also has a negative frequency.
    power = _density(centred) * np.where(2 * cycles == count, 1, 2) / total

    # A ramp would put power at every period, most at the longest.
    detrended = signal.detrend(centred, axis=0)
    density = _density(detrended) / total + _NOTHING
    heights = density / _median_of_neighbours(density)
    least_height = max(_LEAST_HEIGHT, _height_by_chance(detrended, len(cycles)))
    is_peak = _is_local_maximum(density) & (heights > least_height)
    return Spectrum(count / cycles, power, heights, is_peak)


def _density(centred: NDArray) -> NDArray[np.float64]:
    """Return the density of each wave, from one cycle up."""
    amplitudes = abs(np.fft.rfft(centred, axis=0)[1:])
    return (amplitudes**2).sum(axis=1)


def _median_of_neighbours(density: NDArray) -> NDArray[np.float64]:
    waves = np.arange(len(density))
    medians = np.empty(len(density))
    for wave in waves:
        distance = abs(waves - wave)
        medians[wave] = np.median(density[(distance > 0) & (distance <= _NEIGHBOURS)])
    return medians


def _is_local_maximum(density: NDArray) -> NDArray[np.bool_]:
    """Mark where the slope turns down. The longest wave never counts, and the shortest can."""
    slopes = np.sign(np.diff(density, prepend=np.inf, append=0))
    return slopes[1:] < slopes[:-1]


def _height_by_chance(centred: NDArray, waves: int) -> float:
    """Return the height that noise seldom reaches at any of `waves` waves, by an F-test.

    The fewer the directions that hold the variance, the more the power scatters by chance.
    """
    directions = _effective_rank(centred)
    return stats.f.isf(_FALSE_PEAKS / waves, directions, _NEIGHBOURS * directions)


def _effective_rank(centred: NDArray) -> float:
    """Return (Σλ)² / Σλ² for the eigenvalues λ of the covariance, and at least 1."""
    rows, width = centred.shape
    gram = centred @ centred.T if rows <= width else centred.T @ centred
    sum_of_squares = (gram**2).sum()
    if sum_of_squares == 0:
        return 1
    return max(1, np.trace(gram) ** 2 / sum_of_squares)
