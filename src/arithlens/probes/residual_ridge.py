"""Held-out predictions from a baseline, and from activations beyond that baseline.

Let Z be the baseline's features, X the standardised activations and y a target. On a fold's
training rows, least squares gives X ≈ ZB and y ≈ Zb, and ridge gives y − Zb ≈ (X − ZB)w. A test
row's prediction is zb + (x − zB)w. By the Frisch-Waugh-Lovell theorem this is one regression on Z
and X together, in which only the weights of X are penalised.

Each fold has a decomposition of its own. One for all the rows could give every group's held-out
error, but each of those errors would then depend on the other groups' labels. A site that was
chosen by some would be flattered by the rest, and noise would seem to gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arithlens.probes.device import as_array, as_tensor, on_the_cpu_if_full, quick_dtype
from arithlens.probes.ridge import ridge
from arithlens.probes.scaling import FoldRows

# One-hot columns depend on each other, so singular values under this share of the largest are zero.
_RANK_TOLERANCE = 1e-10
# With fewer rows for each feature, a row's leverage is so near 1 that float32 would lose the rest.
_ROWS_FOR_FLOAT32 = 2


@dataclass(frozen=True)
class Fold:
    """The numbers of the rows that a probe is fitted on, and of those that it is scored on."""

    train: NDArray[np.intp]
    test: NDArray[np.intp]


def make_folds(can_train: NDArray, can_test: NDArray, fold: NDArray | None) -> list[Fold]:
    """Hold out each value of `fold` in turn. With None, the two masks are the only split."""
    if fold is None:
        return [Fold(np.flatnonzero(can_train), np.flatnonzero(can_test))]
    folds = []
    for held_out in np.unique(fold):
        train = np.flatnonzero(can_train & (fold != held_out))
        test = np.flatnonzero(can_test & (fold == held_out))
        if len(train) > 1 and len(test) > 0:
            folds.append(Fold(train, test))
    return folds


@dataclass(frozen=True)
class Prediction:
    values: NDArray[np.float64]
    """[scored row, target]"""
    fitted: list[NDArray[np.float64]]
    """For each fold, the [training row, target] predictions for the rows that it was fitted on."""
    training_error: NDArray[np.float64]
    """[fold, target]: the mean squared error of leaving out each training row, or each group."""


class Regression:
    """Targets that share folds and a baseline, and so share each factorisation.

    With no baseline this is plain ridge.
    """

    def __init__(
        self,
        targets: NDArray,
        folds: Sequence[Fold],
        baseline: NDArray | None = None,
        groups: NDArray | None = None,
    ):
        """`targets` is [row, target], and `baseline` is [row, column].

        With `groups`, training errors leave out a whole group at a time.
        """
        self._targets = targets
        self._folds = folds
        self._groups = groups
        self._design = np.ones((len(targets), 1))
        if baseline is not None:
            self._design = np.hstack([self._design, baseline])
        self._baseline_fits = [_BaselineFit(self._design, targets, fold) for fold in folds]

        self.rows = np.concatenate([fold.test for fold in folds])
        """The rows that are scored, fold after fold."""
        self.fold = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
        """The fold of each scored row."""
        self.truth = targets[self.rows]
        """[scored row, target]"""
        self.baseline = np.concatenate([fit.predicted for fit in self._baseline_fits])
        """[scored row, target]: what the baseline alone predicts."""

    @cached_property
    def adjusted_r2(self) -> NDArray[np.float64]:
        """[target]: the baseline's fit to all rows, or NaN if there is nothing to explain.

        It is 1 − SSE / ((rows − rank) × variance), which allows for the baseline's many columns.
        """
        weights, _, rank, _ = np.linalg.lstsq(self._design, self._targets, rcond=_RANK_TOLERANCE)
        error = ((self._targets - self._design @ weights) ** 2).sum(axis=0)
        total = (len(self._design) - rank) * self._targets.var(axis=0, ddof=1)
        return 1 - error / np.where(total > 0, total, np.nan)

    @on_the_cpu_if_full
    def predict(self, features: NDArray) -> Prediction:
        """Fit every target from [row, feature] `features` on each fold, and predict its tests."""
        dtype = torch.float64
        if min(len(fold.train) for fold in self._folds) >= _ROWS_FOR_FLOAT32 * features.shape[1]:
            dtype = quick_dtype(features)
        on_device = as_tensor(features, dtype)
        beyond_baseline = []
        fitted = []
        errors = []
        for fold, baseline in zip(self._folds, self._baseline_fits, strict=True):
            # Scaled first: what the baseline explains must shrink to nothing, not be blown up.
            training = FoldRows.of(on_device, as_tensor(fold.train, torch.int64))
            train = training.standardised(on_device)
            test = training.standardised(on_device, as_tensor(fold.test, torch.int64))
            basis = baseline.remove_from(train, test)
            groups = None if self._groups is None else self._groups[fold.train]
            fit = ridge(train, as_tensor(baseline.residuals, dtype), basis, groups)
            beyond_baseline.append(as_array(fit.predict(test)))
            fitted.append(baseline.fitted + as_array(fit.predict(train)))
            errors.append(as_array(fit.training_error))
        return Prediction(self.baseline + np.concatenate(beyond_baseline), fitted, np.stack(errors))


class _BaselineFit:
    """Least squares on the baseline, fitted on the training rows of one fold."""

    def __init__(self, design: NDArray, targets: NDArray, fold: Fold):
        """`design` is [row, column]: a constant, and then the baseline's features."""
        # Centred, so that a digit which a training fold lacks gets an average effect. Otherwise
        # it would lose its share of the mean, which can dwarf the variance of an activation.
        centred = design - design[fold.train].mean(axis=0)
        basis, sizes, axes = np.linalg.svd(centred[fold.train], full_matrices=False)
        rank = (sizes > _RANK_TOLERANCE * sizes[0]).sum()
        self._basis = basis[:, :rank]
        self._test_basis = centred[fold.test] @ (axes[:rank].T / sizes[:rank])

        offset = targets[fold.train].mean(axis=0)
        loadings = self._basis.T @ (targets[fold.train] - offset)
        self.fitted = offset + self._basis @ loadings
        self.predicted = offset + self._test_basis @ loadings
        self.residuals = targets[fold.train] - self.fitted

    def remove_from(self, train: Tensor, test: Tensor) -> Tensor:
        """Subtract, in place, the baseline's fit to values that are centred on training rows.

        Returns an orthonormal [training row, rank] basis of what was taken out.
        """
        basis = as_tensor(self._basis, train.dtype)
        loadings = basis.T @ train
        train.addmm_(basis, loadings, alpha=-1)
        test.addmm_(as_tensor(self._test_basis, train.dtype), loadings, alpha=-1)
        return basis
