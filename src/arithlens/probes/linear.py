"""One linear probe, expressed on raw activations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.preprocessing import StandardScaler

from arithlens.probes.ridge import ALPHAS
from arithlens.probes.scaling import feature_scales

# The bias of a class that the training rows lack, so that it never wins.
_NEVER = -1e6
# With more rows and more columns than this, ridge on counts is solved by iteration.
_MOST_TO_FACTORISE = 500


@dataclass(frozen=True)
class Probe:
    weight: NDArray[np.float64]
    """[feature], or [feature, class] for more than two classes."""
    bias: NDArray[np.float64]

    def score(self, features: NDArray) -> NDArray[np.float64]:
        """Return the predicted number, the margin of class 1 over class 0, or class scores."""
        return features @ self.weight + self.bias


def settled(scores: NDArray) -> NDArray[np.float64]:
    """Round off the scores' last digits, which differ between machines and would break ties."""
    # Adding zero turns −0.0 into 0.0.
    return np.round(scores, 8) + 0.0


def predicted_classes(scores: NDArray) -> NDArray[np.int64]:
    """Choose a class from [row] margins or [row, class] scores. A tie goes to the first."""
    scores = settled(scores)
    return scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.int64)


def fit_probe(kind: str, features: Any, targets: NDArray, classes: int = 2) -> Probe:
    """Fit a probe on [row, feature] `features`, which are standardised on these rows alone.

    `kind` is one of:

    - `logistic`: multinomial logistic regression, with an L2 penalty at C = 1.
    - `mass-mean`: the nearest class mean. With two classes, its direction is the difference of
      their means (Marks and Tegmark, 2023).
    - `ridge`: for a number, with the penalty that has the least leave-one-out error.

    Sparse `features` are counts, whose smallest step is 1, so a rare one cannot be overscaled.
    """
    if issparse(features):
        if kind == "ridge" and min(features.shape) > _MOST_TO_FACTORISE:
            return _sparse_ridge(features, targets)
        features = features.toarray().astype(np.float64)
        scale = StandardScaler().fit(features).scale_
    else:
        features = features.astype(np.float64)
        columns = targets[:, None] if kind == "ridge" else np.eye(classes)[targets.astype(np.int64)]
        scale = feature_scales(features, columns)
    centre = features.mean(axis=0)
    standard = (features - centre) / scale

    if kind == "ridge":
        ridge = RidgeCV(ALPHAS).fit(standard, targets)
        weight, bias = ridge.coef_, ridge.intercept_
    else:
        weight, bias = _fit_classes(kind, standard, targets.astype(np.int64), classes)
        if classes == 2:
            weight = weight[1] - weight[0]
            bias = bias[1] - bias[0]
    # Fold the standardisation into the probe, so that it reads raw activations.
    weight = weight / scale
    return Probe(weight.T, bias - weight @ centre)


def _sparse_ridge(counts: Any, targets: NDArray) -> Probe:
    """Fit ridge in time that is linear in the rows. The penalty is chosen on a fifth of them."""
    scaler = StandardScaler(with_mean=False)
    standard = scaler.fit_transform(counts.astype(np.float64))
    left_out = np.random.default_rng(0).permutation(len(targets)) % 5 == 0

    def fit(alpha: float, features: Any, values: NDArray) -> Ridge:
        return Ridge(alpha, solver="lsqr", tol=1e-6).fit(features, values)

    def left_out_error(alpha: float) -> float:
        predicted = fit(alpha, standard[~left_out], targets[~left_out]).predict(standard[left_out])
        return ((predicted - targets[left_out]) ** 2).sum()

    ridge = fit(min(ALPHAS, key=left_out_error), standard, targets)
    return Probe(ridge.coef_ / scaler.scale_, np.asarray(ridge.intercept_))


def _fit_classes(
    kind: str, features: NDArray, targets: NDArray, classes: int
) -> tuple[NDArray, NDArray]:
    """Return [class, feature] weights and [class] biases."""
    present = np.unique(targets)
    weight = np.zeros((classes, features.shape[1]))
    bias = np.full(classes, _NEVER)
    bias[present] = 0
    if kind == "mass-mean":
        # The nearest mean m is the one with the highest x·m − |m|² / 2.
        weight[present] = [features[targets == label].mean(axis=0) for label in present]
        bias[present] = -(weight[present] ** 2).sum(axis=1) / 2
    elif len(present) > 1:
        logistic = LogisticRegression(C=1.0, max_iter=2000).fit(features, targets)
        # With two classes, scikit-learn scores only the second.
        scored = present[1:] if len(present) == 2 else present
        weight[scored] = logistic.coef_
        bias[scored] = logistic.intercept_
    return weight, bias
