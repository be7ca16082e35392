"""Ridge probes for many targets at once, from one factorisation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ALPHAS = np.logspace(-1, 6, 8)


@dataclass(frozen=True)
class RidgeFit:
    predictions: NDArray[np.float64]
    """[test row, target]"""
    training_error: NDArray[np.float64]
    """[target]: the mean squared leave-one-out error that chose its penalty."""


def ridge(train: NDArray, targets: NDArray, test: NDArray) -> RidgeFit:
    """For each column of `targets`, what scikit-learn's `RidgeCV(ALPHAS)` would predict."""
    centre, offset = train.mean(axis=0), targets.mean(axis=0)
    train, targets = train - centre, targets - offset
    variances, directions = _principal_axes(train)
    components = train @ directions
    loadings = components.T @ targets
    shrinkage = 1 / (variances + ALPHAS[:, None])
    leverage = components**2 @ shrinkage.T + 1 / len(train)
    # [axis, alpha, target], so that one product fits every penalty.
    weights = shrinkage.T[:, :, None] * loadings[:, None, :]
    fitted = np.tensordot(components, weights, 1)
    errors = (((targets[:, None] - fitted) / (1 - leverage)[:, :, None]) ** 2).mean(axis=0)
    chosen = directions @ (shrinkage[errors.argmin(axis=0)].T * loadings)
    return RidgeFit((test - centre) @ chosen + offset, errors.min(axis=0))


def _principal_axes(centred: NDArray) -> tuple[NDArray, NDArray]:
    """Eigenvalues and eigenvectors of XᵀX, through XXᵀ where that is smaller."""
    rows, width = centred.shape
    if rows >= width:
        variances, directions = np.linalg.eigh(centred.T @ centred)
        return variances.clip(min=0), directions
    variances, vectors = np.linalg.eigh(centred @ centred.T)
    kept = variances > max(1e-12 * variances[-1], 1e-12)
    return variances[kept], centred.T @ vectors[:, kept] / np.sqrt(variances[kept])
