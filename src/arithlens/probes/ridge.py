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
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

ALPHAS = np.logspace(-1, 6, 8)
# A smaller 1 − H_ii is rounding.
_TINY = {torch.float64: 1e-9, torch.float32: 1e-4}


@dataclass(frozen=True)
class RidgeFit:
    weights: Tensor
    """[feature, target]"""
    offset: Tensor
    """[target]: the prediction where every feature is at its centre."""
    training_error: Tensor
    """[target]: the mean squared error of leaving out each row, or each group of rows."""

    def predict(self, centred: Tensor) -> Tensor:
        """Return [row, target], for rows that are centred as the training rows were."""
        return torch.addmm(self.offset, centred, self.weights)


def ridge(
    centred: Tensor, targets: Tensor, removed: Tensor | None = None, groups: NDArray | None = None
) -> RidgeFit:
    """Fit each column of `targets`, with the penalty that has the least leave-one-out error.

    `centred` is [row, feature], with a mean of zero. With no more arguments, this is
    scikit-learn's `RidgeCV(ALPHAS)` for each target.

    `removed` is Q without its constant, as [row, column]. Leaving a row out must refit what was
    regressed out too, or wide activations would seem to fit anything. With `groups`, the error
    that is returned leaves out a whole group of rows at a time.
    """
    offset = targets.mean(dim=0)
    targets = targets - offset
    constant = centred.new_full((len(centred), 1), len(centred) ** -0.5)
    removed = constant if removed is None else torch.cat([constant, removed], dim=1)

    variances, directions = principal_axes(centred)
    components = centred @ directions  # [row, component]
    loadings = components.T @ targets  # [component, target]
    penalties = torch.from_numpy(ALPHAS).to(variances)
    shrinkage = 1 / (variances + penalties[:, None])  # [penalty, component]
    errors = _leave_one_out_errors(components, loadings, targets, shrinkage, removed)

    error, best = errors.min(dim=0)
    chosen = shrinkage[best]  # [target, component]
    weights = chosen.T * loadings
    if groups is not None:
        residuals = targets - components @ weights
        for target, factors in enumerate(chosen):
            hat_root = torch.cat([removed, components * factors.sqrt()], dim=1)
            error[target] = _leave_group_out_error(hat_root, residuals[:, target], groups)
    return RidgeFit(directions @ weights, offset, error)


def _leave_one_out_errors(
    components: Tensor, loadings: Tensor, targets: Tensor, shrinkage: Tensor, removed: Tensor
) -> Tensor:
    """Return [penalty, target]: the mean over the rows of (e_i / (1 − H_ii))²."""
    free = 1 - removed.square().sum(dim=1)
    leverage = shrinkage @ components.square().T  # [penalty, row]
    # A row that the baseline fits with a column of its own says nothing of the penalty.
    slack = torch.where(free > _TINY[free.dtype], free - leverage, torch.inf)
    weights = shrinkage.T[:, :, None] * loadings[:, None]  # [component, penalty, target]
    fitted = (components @ weights.flatten(1)).unflatten(1, weights.shape[1:])
    misses = fitted.sub_(targets[:, None]).div_(slack.T[:, :, None])
    return misses.square_().mean(dim=0).nan_to_num(torch.inf)


def _leave_group_out_error(hat_root: Tensor, residuals: Tensor, groups: NDArray) -> Tensor:
    """Return the mean squared error of leaving out each group, where H = hat_root @ hat_root.T.

    The rows g of a group would be missed by (I − H_gg)⁻¹ e_g if they were left out. Groups are
    padded to one size with rows of zeros, which are never missed.
    """
    _, sizes = np.unique(groups, return_counts=True)
    order = torch.from_numpy(np.argsort(groups, kind="stable")).to(hat_root.device)
    roots = pad_sequence(list(hat_root[order].split(sizes.tolist())), batch_first=True)
    errors = pad_sequence(list(residuals[order].split(sizes.tolist())), batch_first=True)
    slack = -(roots @ roots.mT)
    slack.diagonal(dim1=1, dim2=2).add_(1 + _TINY[slack.dtype])
    misses, _ = torch.linalg.solve_ex(slack, errors[..., None])
    return misses.square().sum() / len(residuals)


def principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rising eigenvalues of XᵀX, and its eigenvectors as [feature, axis].

    With fewer rows than features they come from the smaller XXᵀ: its eigenvector u gives Xᵀu / √λ.
    An axis with no variance is then zero.
    """
    rows, width = centred.shape
    if rows >= width:
        variances, directions = torch.linalg.eigh(gram(centred))
        return variances.clamp(min=0), directions
    variances, vectors = torch.linalg.eigh(gram(centred.T))
    varies = variances > 1e-12 * variances[-1].clamp(min=1)
    return variances * varies, centred.T @ torch.where(varies, vectors / variances.sqrt(), 0)


def gram(columns: Tensor) -> Tensor:
    """Return XᵀX for a [row, column] matrix."""
    if not columns.is_cpu:
        return columns.T @ columns
    # NumPy knows that this product is symmetric, and so does half the work.
    values = columns.numpy()
    return torch.from_numpy(values.T @ values)
