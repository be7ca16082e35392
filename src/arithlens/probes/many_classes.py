"""The digit probe: a linear probe for a digit, a residue or any other variable with classes.

It has two steps, and both are fitted on training rows alone.

1. Ridge regression maps the activations to the one-hot labels, with a penalty for each class. This
   gives each row a vector s of ridge scores, one for each class. All variables share one
   factorisation of the activations.
2. Linear discriminant analysis chooses a class from s. Let n_k be the number of training rows of
   class k, m_k their mean s, and C the pooled covariance of s within the classes. The probe chooses
   the k with the highest discriminant, sᵀ C⁻¹ m_k − m_kᵀ C⁻¹ m_k / 2 + log n_k.

The highest ridge score would not do. Where the classes lie along one direction, as a digit coded
by its size does, the outer classes mask those between them (Hastie, Tibshirani and Friedman, The
Elements of Statistical Learning, 2009, sections 4.2 and 4.3).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.linear import predicted_classes
from arithlens.probes.residual_ridge import Fold, Prediction, Regression

# Added to the diagonal of C, which is singular where scores sum to one or do not vary.
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class ClassScores:
    """What a probe makes of one variable."""

    classes: NDArray[np.int64]
    discriminants: NDArray[np.float64]
    """[row, class]: log-probabilities, up to a constant for each row. A class that the training
    rows lack has −∞."""

    def predicted(self) -> NDArray[np.int64]:
        """Return each row's likeliest class. A tie goes to the first."""
        return self.classes[predicted_classes(self.discriminants)]

    def odds_against(self, labels: NDArray) -> NDArray[np.float64]:
        """Return the log-odds of each row's likeliest class against its entry in `labels`."""
        is_label = labels[:, None] == self.classes
        of_label = np.where(is_label, self.discriminants, -np.inf).max(axis=1)
        return self.discriminants.max(axis=1) - of_label


def predict_classes(
    features: NDArray, labels: Sequence[NDArray], is_training: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """Fit a probe for each variable on the training rows, and predict the class of every row.

    `features` is [row, feature]. `labels` and the result are [variable, row].
    """
    one_hot, variables = _encode(labels, is_training)
    fold = Fold(np.flatnonzero(is_training), np.flatnonzero(~is_training))
    prediction = Regression(one_hot, [fold]).predict(features)
    scores = np.empty(one_hot.shape)
    scores[fold.train] = prediction.fitted[0]
    scores[fold.test] = prediction.values

    predicted = []
    for variable in variables:
        columns = variable.columns
        discriminants = _discriminate(
            one_hot[fold.train, columns], scores[fold.train, columns], scores[:, columns]
        )
        predicted.append(ClassScores(variable.classes, discriminants).predicted())
    return np.stack(predicted)


class ClassProbes:
    """The probes of `predict_classes` on each of some folds, scored on that fold's test rows.

    `regression.predict(features)` is the first step, and `scores` is the second.
    """

    def __init__(
        self, labels: Sequence[NDArray], folds: Sequence[Fold], numbers: NDArray | None = None
    ):
        """`labels` is [variable, row].

        `numbers` is [row, target]: further targets that are to share the factorisation. They are
        the last columns of the regression.
        """
        training_rows = np.concatenate([fold.train for fold in folds])
        self._one_hot, self._variables = _encode(labels, training_rows)
        self._folds = folds
        targets = self._one_hot if numbers is None else np.hstack([self._one_hot, numbers])
        self.regression = Regression(targets, folds)

    def scores(self, prediction: Prediction) -> list[ClassScores]:
        """Return each variable's scores, for the regression's scored rows."""
        return [self._scores_of(variable, prediction) for variable in self._variables]

    def training_error(self, prediction: Prediction) -> NDArray[np.float64]:
        """Return [fold, variable]: the ridge's leave-one-out error, summed over the classes."""
        errors = prediction.training_error
        by_variable = [errors[:, variable.columns].sum(axis=1) for variable in self._variables]
        return np.stack(by_variable, axis=1)

    def _scores_of(self, variable: "_Encoded", prediction: Prediction) -> ClassScores:
        columns = variable.columns
        by_fold = []
        for index, fold in enumerate(self._folds):
            targets = self._one_hot[fold.train, columns]
            training_scores = prediction.fitted[index][:, columns]
            test_scores = prediction.values[self.regression.fold == index, columns]
            by_fold.append(_discriminate(targets, training_scores, test_scores))
        return ClassScores(variable.classes, np.concatenate(by_fold))


@dataclass(frozen=True)
class _Encoded:
    """A variable's classes, and their columns among the one-hot labels of all variables."""

    classes: NDArray[np.int64]
    columns: slice


def _encode(
    labels: Sequence[NDArray], training_rows: NDArray
) -> tuple[NDArray[np.float64], list[_Encoded]]:
    """Return [row, column] one-hot labels, with a column for each class of the training rows."""
    blocks = []
    variables = []
    start = 0
    for values in labels:
        classes = np.unique(values[training_rows])
        blocks.append(values[:, None] == classes)
        variables.append(_Encoded(classes, slice(start, start + len(classes))))
        start += len(classes)
    return np.hstack(blocks, dtype=np.float64), variables


def _discriminate(
    one_hot: NDArray, training_scores: NDArray, scores: NDArray
) -> NDArray[np.float64]:
    """Fit discriminant analysis on the training rows, and return the discriminants of `scores`.

    `one_hot` and `training_scores` are [training row, class]. `scores` and the result are
    [row, class].
    """
    counts = one_hot.sum(axis=0)
    is_present = counts > 0
    one_hot = one_hot[:, is_present]
    counts = counts[is_present]
    # Uncentred scores would add a large constant to every discriminant, and its rounding error.
    centre = training_scores.mean(axis=0)
    centred = training_scores - centre

    means = one_hot.T @ centred / counts[:, None]
    within = centred - one_hot @ means
    covariance = within.T @ within / len(within) + _LEAST_VARIANCE * np.eye(len(centre))
    weights = np.linalg.solve(covariance, means.T)
    biases = np.log(counts) - (means * weights.T).sum(axis=1) / 2

    discriminants = np.full(scores.shape, -np.inf)
    discriminants[:, is_present] = (scores - centre) @ weights + biases
    return discriminants
