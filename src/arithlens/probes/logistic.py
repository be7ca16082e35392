"""Many logistic regressions at once, by preconditioned conjugate gradients.

Each problem minimises Σ_i m_i × loss(x_i·w, y_i) + Σ_j p_j w_j² / 2, where the mask m marks its
training rows, and p is its penalty for each feature. With p = 1 on standardised features, and 0 on
the constant, that is scikit-learn's `LogisticRegression(C=1)`.

1. Problems that share their features are columns of one matrix product, so the features are read
   twice a step, however many folds and label sets there are.
2. The Hessian is XᵀDX + diag(p), where D holds each row's curvature. One Cholesky factor of
   cXᵀX + diag(p), for a typical curvature c, preconditions every step of every problem.
3. Directions are Polak and Ribière's (Nocedal and Wright, Numerical Optimization, section 5.2).
   The logits are linear along a direction, so the search for a step needs no matrix product.

A problem stops by its own progress, and the host asks only now and then whether all have.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from arithlens.probes.ridge import gram

NEVER = -1e6
"""The bias of a class that the training rows lack, so that it never wins."""
_TYPICAL_CURVATURE = 0.005
_SEARCH_STEPS = 3
_STEPS_PER_CHECK = 5
_MOST_CHECKS = 400


@dataclass(frozen=True)
class Problems:
    """Batches of problems. Those of one batch share their features."""

    features: Tensor
    """[batch, row, feature]. The last feature is the constant 1."""
    labels: Tensor
    """[batch, problem, class, row], one-hot. Two classes have one entry: that of the second."""
    mask: Tensor
    """[batch, problem, 1, row]: 1 for a training row, and 0 for any other."""
    penalty: Tensor
    """[batch, problem, 1, feature]"""


def solve(problems: Problems, inverse_hessian: Tensor, tolerance: float) -> Tensor:
    """Return the [batch, problem, class, feature] weights that minimise each problem's loss.

    A problem is solved once a few steps in a row lower its loss by under `tolerance` of it.
    """
    descent = _Descent(problems, inverse_hessian)
    # Where nothing can be learnt, the weights stay at exactly zero, and so ties stay ties.
    is_running = descent.promise > tolerance * descent.loss()
    for _ in range(_MOST_CHECKS):
        if not is_running.any():
            break
        progress = sum(descent.step(is_running) for _ in range(_STEPS_PER_CHECK))
        is_running &= progress > tolerance * descent.loss()
    return descent.weights


def typical_inverse_hessian(features: Tensor, penalty: Tensor) -> Tensor:
    """Return (cXᵀX + diag(p))⁻¹ for [batch, row, feature] `features` and a [feature] `penalty`."""
    hessian = _TYPICAL_CURVATURE * torch.stack([gram(batch) for batch in features])
    # Rounding can make a product of many like features indefinite, by about this much.
    rounding = torch.finfo(features.dtype).eps * hessian.abs().sum(dim=-1)
    hessian += torch.diag_embed(penalty + rounding)
    return torch.cholesky_inverse(torch.linalg.cholesky(hessian))


class _Descent:
    """The state of every problem. A number for each is [batch, problem, 1, 1]."""

    def __init__(self, problems: Problems, inverse_hessian: Tensor):
        self._problems = problems
        self._inverse_hessian = inverse_hessian.contiguous()
        # A product with few columns is twice as fast where the matrix lies row by row.
        self._transposed = problems.features.mT.contiguous()
        batches, count, classes, rows = problems.labels.shape
        bias = _prior_logits(problems)
        self.weights = bias.new_zeros(batches, count, classes, problems.features.shape[-1])
        self.weights[..., -1:] = bias
        self._logits = bias.repeat(1, 1, 1, rows)
        self._gradient, preconditioned = self._gradients()
        self._direction = -preconditioned
        self.promise = _dot(self._gradient, preconditioned)
        """About twice what the loss can still fall by."""

    def step(self, is_running: Tensor) -> Tensor:
        """Move the running problems, and return about how far each one's loss fell."""
        change = _times(self._problems.features, self._direction)
        slope = _dot(self._gradient, self._direction)
        size = torch.where(is_running & (slope < 0), self._best_size(change, slope), 0)
        self.weights.addcmul_(size, self._direction)
        self._logits.addcmul_(size, change)

        gradient, preconditioned = self._gradients()
        momentum = _dot(gradient - self._gradient, preconditioned) / self.promise
        direction = momentum.nan_to_num(0, 0, 0).clamp(min=0) * self._direction - preconditioned
        # After an inexact search, that direction can lead uphill.
        self._direction = torch.where(_dot(gradient, direction) < 0, direction, -preconditioned)
        self._gradient = gradient
        self.promise = _dot(gradient, preconditioned)
        return -size * slope / 2

    def loss(self) -> Tensor:
        problems = self._problems
        if self._logits.shape[2] == 1:
            by_row = torch.nn.functional.softplus(self._logits * (1 - 2 * problems.labels))
        else:
            by_row = -self._logits.log_softmax(dim=2) * problems.labels
        return _dot(problems.mask, by_row) + _dot(problems.penalty, self.weights**2) / 2

    def _gradients(self) -> tuple[Tensor, Tensor]:
        """Return the gradient, and the same times the inverse Hessian."""
        problems = self._problems
        errors = (_probabilities(self._logits) - problems.labels) * problems.mask
        gradient = _times(self._transposed, errors).addcmul_(problems.penalty, self.weights)
        return gradient, _times(self._inverse_hessian, gradient)

    def _best_size(self, change: Tensor, first_slope: Tensor) -> Tensor:
        """Find where the loss is least along the direction, by Newton's method.

        The loss is convex, so each slope's sign narrows a bracket, which is halved wherever
        Newton's step would leave it.
        """
        problems = self._problems
        penalised = problems.penalty * self._direction
        penalty_slope = _dot(penalised, self.weights)
        penalty_curvature = _dot(penalised, self._direction)
        change = change * problems.mask
        size = torch.zeros_like(first_slope)
        low = size
        high = torch.full_like(size, torch.inf)
        for _ in range(_SEARCH_STEPS):
            chances = _probabilities(torch.addcmul(self._logits, size, change))
            slope = _dot(chances - problems.labels, change)
            slope += penalty_slope + size * penalty_curvature
            # A row's curvature is the variance of its change over the classes.
            weighted = chances * change
            mean_change = weighted.sum(dim=2, keepdim=True)
            curvature = _dot(weighted, change) - _dot(mean_change, mean_change)
            low = torch.where(slope <= 0, size, low)
            high = torch.where(slope <= 0, high, size)
            newton = size - slope / (curvature.clamp(min=0) + penalty_curvature)
            size = torch.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        return size.nan_to_num(0, 0, 0)


def _prior_logits(problems: Problems) -> Tensor:
    """Return the [batch, problem, class, 1] biases that give each class its share of the rows."""
    counts = (problems.labels * problems.mask).sum(dim=3, keepdim=True)
    logits = counts.log().clamp(min=NEVER)
    if counts.shape[2] > 1:
        return logits
    others = problems.mask.sum(dim=3, keepdim=True) - counts
    return logits - others.log().clamp(min=NEVER)


def _probabilities(logits: Tensor) -> Tensor:
    return logits.sigmoid() if logits.shape[2] == 1 else logits.softmax(dim=2)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Apply [batch, j, i] `matrices` to [batch, problem, class, i] `vectors`."""
    products = matrices @ vectors.flatten(1, 2).mT
    return products.mT.contiguous().unflatten(1, vectors.shape[1:3])


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=(2, 3), keepdim=True)
