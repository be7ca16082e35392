"""Held-out predictions from a baseline, and from activations beyond that baseline.

Let Z be the baseline's features, X the standardised activations and y a target. On a fold's
training rows, least squares gives X ≈ ZB and y ≈ Zb, and ridge gives y − Zb ≈ (X − ZB)w. A test
row's prediction is zb + (x − zB)w. By the Frisch-Waugh-Lovell theorem this is one regression on Z
and X together, in which only the weights of X are penalised.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orth

from arithlens.probes.ridge import ridge
from arithlens.probes.scaling import feature_scales

# One-hot columns depend on each other, so singular values under this share of the largest are zero.
_RANK_TOLERANCE = 1e-10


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
        residuals = np.concatenate([fit.test_residuals for fit in self._baseline_fits])
        self.baseline = self.truth - residuals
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

    def predict(self, features: NDArray) -> Prediction:
        """Fit every target from [row, feature] `features` on each fold, and predict its tests."""
        beyond_baseline = []
        fitted = []
        errors = []
        for baseline in self._baseline_fits:
            fold = baseline.fold
            # Scaled first: what the baseline explains must shrink to nothing, not be blown up.
            train, test = _standardised(features, fold)
            baseline.remove_from(train, test)
            groups = None if self._groups is None else self._groups[fold.train]
            fit = ridge(train, baseline.training_residuals, test, baseline.basis, groups)
            beyond_baseline.append(fit.predictions)
            fitted.append(baseline.fitted + fit.fitted)
            errors.append(fit.training_error)
        return Prediction(self.baseline + np.concatenate(beyond_baseline), fitted, np.stack(errors))


class _BaselineFit:
    """Least squares on the baseline, fitted on the training rows of one fold."""

    def __init__(self, design: NDArray, targets: NDArray, fold: Fold):
        """`design` is [row, column]: a constant, and then the baseline's features."""
        self.fold = fold
        self.basis = orth(design[fold.train], rcond=_RANK_TOLERANCE)
        """[training row, rank]: an orthonormal basis of the design."""
        # Centred, so that a digit which a training fold lacks gets an average effect. Otherwise
        # it would lose its share of the mean, which can dwarf the variance of an activation.
        centre = design[fold.train].mean(axis=0)
        self._training_design = design[fold.train] - centre
        self._test_design = design[fold.test] - centre
        self._solver = np.linalg.pinv(self._training_design, rtol=_RANK_TOLERANCE)

        offset = targets[fold.train].mean(axis=0)
        self.training_residuals = targets[fold.train] - offset
        self.test_residuals = targets[fold.test] - offset
        self.remove_from(self.training_residuals, self.test_residuals)
        self.fitted = targets[fold.train] - self.training_residuals

    def remove_from(self, train: NDArray, test: NDArray) -> None:
        """Subtract, in place, the baseline's fit to values that are centred on training rows."""
        is_only_a_constant = self._training_design.shape[1] == 1
        if is_only_a_constant:
            return
        weights = self._solver @ train
        train -= self._training_design @ weights
        test -= self._test_design @ weights


def _standardised(features: NDArray, fold: Fold) -> tuple[NDArray, NDArray]:
    """Return copies of the training and test rows, centred and scaled as the training rows ask."""
    train = features[fold.train].astype(np.float64)
    test = features[fold.test].astype(np.float64)
    centre = train.mean(axis=0)
    scale = feature_scales(train)
    for rows in (train, test):
        rows -= centre
        rows /= scale
    return train, test
