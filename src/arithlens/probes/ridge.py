"""Ridge probes for many targets at once, from one factorisation.

Let X be the centred [row, feature] inputs and y a centred target. Write XᵀX = V diag(λ) Vᵀ, and
Z = XV for the principal components. With the penalty p:

- The weights are V diag(1 / (λ + p)) Zᵀy.
- The hat matrix, which maps y to its fit, is H = QQᵀ + Z diag(1 / (λ + p)) Zᵀ. Q is an orthonormal
  basis of what was regressed out beforehand, which is at least the constant.
- A row i whose residual is e_i would be missed by e_i / (1 − H_ii) if it were left out.

So one eigendecomposition serves every penalty and target, and nothing is refitted to leave a row
out (Rifkin and Lippert, Notes on Regularized Least Squares, 2007).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ALPHAS = np.logspace(-1, 6, 8)
_TINY = 1e-9


@dataclass(frozen=True)
class RidgeFit:
    predictions: NDArray[np.float64]
    """[test row, target]"""
    fitted: NDArray[np.float64]
    """[training row, target]: the predictions for the rows that were fitted on."""
    training_error: NDArray[np.float64]
    """[target]: the mean squared error of leaving out each row, or each group of rows."""


def ridge(
    train: NDArray,
    targets: NDArray,
    test: NDArray,
    removed: NDArray | None = None,
    groups: NDArray | None = None,
) -> RidgeFit:
    """Fit each column of `targets`, with the penalty that has the least leave-one-out error.

    `train` and `test` are [row, feature]. With no more arguments, this is scikit-learn's
    `RidgeCV(ALPHAS)` for each target.

    `removed` is Q, as [row, column]. Leaving a row out must refit what was regressed out too, or
    wide activations would seem to fit anything. With `groups`, the error that is returned leaves
    out a whole group of rows at a time.
    """
    centre = train.mean(axis=0)
    offset = targets.mean(axis=0)
    train = train - centre
    targets = targets - offset
    if removed is None:
        removed = np.full((len(train), 1), len(train) ** -0.5)

    variances, directions = principal_axes(train)
    components = train @ directions  # [row, component]
    loadings = components.T @ targets  # [component, target]
    shrinkage = 1 / (variances + ALPHAS[:, None])  # [penalty, component]

    errors = _leave_one_out_errors(components, loadings, targets, shrinkage, removed)
    chosen = shrinkage[errors.argmin(axis=0)]  # [target, component]
    weights = chosen.T * loadings
    fitted = components @ weights

    error = errors.min(axis=0)
    if groups is not None:
        residuals = targets - fitted
        for target, factors in enumerate(chosen):
            hat_root = np.hstack([removed, components * factors**0.5])
            error[target] = _leave_group_out_error(hat_root, residuals[:, target], groups)
    predictions = (test - centre) @ (directions @ weights) + offset
    return RidgeFit(predictions, fitted + offset, error)


def _leave_one_out_errors(
    components: NDArray, loadings: NDArray, targets: NDArray, shrinkage: NDArray, removed: NDArray
) -> NDArray[np.float64]:
    """Return [penalty, target]: the mean over the rows of (e_i / (1 − H_ii))²."""
    free = 1 - (removed**2).sum(axis=1)
    leverage = shrinkage @ (components**2).T  # [penalty, row]
    # A row that the baseline fits with a column of its own says nothing of the penalty.
    slack = np.where(free > _TINY, free - leverage, np.inf)

    errors = np.empty((len(shrinkage), targets.shape[1]))
    for penalty, factors in enumerate(shrinkage):
        squared_residuals = (targets - components @ (factors[:, None] * loadings)) ** 2
        errors[penalty] = slack[penalty] ** -2 @ squared_residuals / len(targets)
    return errors


def _leave_group_out_error(hat_root: NDArray, residuals: NDArray, groups: NDArray) -> float:
    """Return the mean squared error of leaving out each group, where H = hat_root @ hat_root.T.

    The rows g of a group would be missed by (I − H_gg)⁻¹ e_g if they were left out.
    """
    total = 0.0
    for group in np.unique(groups):
        in_group = groups == group
        rows = hat_root[in_group]
        slack = (1 + _TINY) * np.eye(len(rows)) - rows @ rows.T
        misses = np.linalg.solve(slack, residuals[in_group])
        total += (misses**2).sum()
    return total / len(residuals)


def principal_axes(centred: NDArray) -> tuple[NDArray, NDArray]:
    """Return the rising eigenvalues of XᵀX, and its eigenvectors as [feature, axis].

    With fewer rows than features they come from the smaller XXᵀ: its eigenvector u gives Xᵀu / √λ.
    Axes with no variance are then left out.
    """
    rows, width = centred.shape
    if rows >= width:
        variances, directions = np.linalg.eigh(centred.T @ centred)
        return variances.clip(min=0), directions
    variances, vectors = np.linalg.eigh(centred @ centred.T)
    varies = variances > max(1e-12 * variances[-1], 1e-12)
    return variances[varies], centred.T @ vectors[:, varies] / np.sqrt(variances[varies])
