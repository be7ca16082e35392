"""LEACE (Belrose et al., 2023): the least change after which no linear probe reads a concept.

Let W = Σ^(−1/2) whiten activations x whose covariance is Σ, and let P project onto the columns of
W Cov(x, z), for a concept z. The eraser is x − W⁺PW(x − mean). What it leaves has no covariance
with z, and no other affine map that achieves this moves x less.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arithlens.probes.device import as_array, as_tensor, on_the_cpu_if_full
from arithlens.probes.ridge import gram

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

    @on_the_cpu_if_full
    def __init__(self, features: NDArray, shrink: bool = True):
        """`shrink` steadies the covariance, which few rows of a wide model leave singular."""
        self._mean = features.mean(axis=0, dtype=np.float64)
        centred = as_tensor(features) - as_tensor(self._mean)
        covariance = gram(centred) / len(centred)
        if shrink:
            covariance = _shrunk(covariance, centred)
        variances, axes = torch.linalg.eigh(covariance)
        least = _LEAST_VARIANCE * variances[-1].clamp(min=_LEAST_VARIANCE)
        first_varying = int((variances <= least).sum())
        self._axes = axes[:, first_varying:]  # [feature, axis]
        self._deviations = variances[first_varying:].sqrt()
        self._whitened = centred @ self._axes / self._deviations

    def of(self, concept: NDArray) -> Eraser:
        """Return the eraser of a [row, column] `concept`, such as one-hot classes."""
        centred = torch.from_numpy(concept - concept.mean(axis=0)).to(self._whitened)
        covariance = self._whitened.T @ centred / len(concept)
        directions, strengths, _ = torch.linalg.svd(covariance, full_matrices=False)
        rank = int((strengths > _LEAST_COVARIANCE).sum())
        directions = directions[:, :rank]  # [axis, rank]
        reads = self._axes @ (directions / self._deviations[:, None])
        writes = self._axes @ (directions * self._deviations[:, None])
        return Eraser(self._mean, as_array(reads), as_array(writes).T)

    def at_random(self, rank: int, seed: int) -> Eraser:
        """Return the eraser of noise, which is a random subspace of the whitened activations."""
        noise = np.random.default_rng(seed).normal(size=(len(self._whitened), rank))
        return self.of(noise)


def _shrunk(covariance: Tensor, centred: Tensor) -> Tensor:
    """Move a covariance S towards μI, where μ is its mean variance (Ledoit and Wolf, 2004).

    It moves by the share of ‖S − μI‖² that the rows' scatter, Σ_i ‖x_i x_iᵀ − S‖² / n², explains.
    """
    rows, width = centred.shape
    mean_variance = covariance.trace() / width
    size = covariance.square().sum()
    distance = size - width * mean_variance**2
    scatter = (centred.square().sum(dim=1).square().mean() - size) / rows
    share = (scatter / distance).nan_to_num(0).clamp(0, 1)
    shrunk = (1 - share) * covariance
    shrunk.diagonal().add_(share * mean_variance)
    return shrunk
