"""LEACE (Belrose et al., 2023): the least change after which no linear probe reads a concept.

Let W = Σ^(−1/2) whiten activations x whose covariance is Σ, and let P project onto the columns of
W Cov(x, z), for a concept z. The eraser is x − W⁺PW(x − mean). What it leaves has no covariance
with z, and no other affine map that achieves this moves x less.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.covariance import empirical_covariance, ledoit_wolf

# Anything smaller is rounding: a variance, as a share of the largest, and a whitened covariance.
_LEAST_VARIANCE = 1e-12
_LEAST_COVARIANCE = 1e-7


@dataclass(frozen=True)
class Eraser:
    """Maps x to x − (x − mean) @ reads @ writes."""

    mean: NDArray[np.float64]
    reads: NDArray[np.float64]
    """[feature, rank]"""
    writes: NDArray[np.float64]
    """[rank, feature]"""

    @property
    def rank(self) -> int:
        return len(self.writes)

    def __call__(self, features: NDArray) -> NDArray[np.float64]:
        return features - (features - self.mean) @ self.reads @ self.writes


class Erasers:
    """Erasers of any concepts in one set of [row, feature] activations, from one factorisation."""

    def __init__(self, features: NDArray, shrink: bool = True):
        """`shrink` steadies the covariance, which few rows of a wide model leave singular."""
        features = features.astype(np.float64)
        covariance = ledoit_wolf(features)[0] if shrink else empirical_covariance(features)
        variances, axes = np.linalg.eigh(covariance)
        varies = variances > _LEAST_VARIANCE * max(variances[-1], _LEAST_VARIANCE)
        self._mean = features.mean(axis=0)
        self._axes = axes[:, varies]  # [feature, axis]
        self._deviations = variances[varies] ** 0.5
        self._whitened = (features - self._mean) @ self._axes / self._deviations

    def of(self, concept: NDArray) -> Eraser:
        """Return the eraser of a [row, column] `concept`, such as one-hot classes."""
        covariance = self._whitened.T @ (concept - concept.mean(axis=0)) / len(concept)
        directions, strengths, _ = np.linalg.svd(covariance, full_matrices=False)
        directions = directions[:, strengths > _LEAST_COVARIANCE]  # [axis, rank]
        reads = (self._axes / self._deviations) @ directions
        writes = (self._axes * self._deviations) @ directions
        return Eraser(self._mean, reads, writes.T)

    def at_random(self, rank: int, seed: int) -> Eraser:
        """Return the eraser of noise, which is a random subspace of the whitened activations."""
        noise = np.random.default_rng(seed).normal(size=(len(self._whitened), rank))
        return self.of(noise)
