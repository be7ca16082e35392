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

_NEVER = -1e6
_MOST_TO_FACTORISE = 500


@dataclass(frozen=True)
class Probe:
    weight: NDArray[np.float64]
    """[feature], or [feature, class] for more than two classes."""
    bias: NDArray[np.float64]

    def score(self, features: NDArray) -> NDArray[np.float64]:
        """The predicted number, the margin of class 1 over class 0, or a score per class."""
        return features @ self.weight + self.bias


def settled(scores: NDArray) -> NDArray[np.float64]:
    """Class scores less their last digits, which differ between machines and would break ties."""
    return np.round(scores, 8) + 0.0


def predicted_classes(scores: NDArray) -> NDArray[np.int64]:
    """A tie goes to the first class."""
    scores = settled(scores)
    return scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.int64)


def fit_probe(kind: str, features: Any, targets: NDArray, classes: int = 2) -> Probe:
    """`kind` is logistic, mass-mean or ridge. Features are standardised on these rows alone.

    Sparse `features` are counts, whose smallest step is 1, so a rare one cannot be overscaled.
    """
    are_counts = issparse(features)
    if are_counts and kind == "ridge" and min(features.shape) > _MOST_TO_FACTORISE:
        return _sparse_ridge(features, targets)
    features = (features.toarray() if are_counts else features).astype(np.float64)
    if are_counts:
        scale = StandardScaler().fit(features).scale_
    else:
        columns = targets[:, None] if kind == "ridge" else np.eye(classes)[targets.astype(np.int64)]
        scale = feature_scales(features, columns)
    centre = features.mean(axis=0)
    standard = (features - centre) / scale
    if kind == "ridge":
        ridge = RidgeCV(ALPHAS).fit(standard, targets)
        weight, bias = ridge.coef_, ridge.intercept_
    else:
        weight, bias = _class_scores(kind, standard, targets.astype(np.int64), classes)
        if classes == 2:
            weight, bias = weight[1] - weight[0], bias[1] - bias[0]
    weight = weight / scale
    return Probe(weight.T, bias - weight @ centre)


def _sparse_ridge(counts: Any, targets: NDArray) -> Probe:
    """In time linear in the rows. The penalty is chosen on a fifth of them."""
    scaler = StandardScaler(with_mean=False)
    standard = scaler.fit_transform(counts.astype(np.float64))
    left_out = np.random.default_rng(0).permutation(len(targets)) % 5 == 0

    def fitted(alpha: float, rows: NDArray | slice) -> Ridge:
        return Ridge(alpha, solver="lsqr", tol=1e-6).fit(standard[rows], targets[rows])

    def error(alpha: float) -> float:
        guesses = fitted(alpha, ~left_out).predict(standard[left_out])
        return ((guesses - targets[left_out]) ** 2).sum()

    ridge = fitted(min(ALPHAS, key=error), slice(None))
    return Probe(ridge.coef_ / scaler.scale_, np.asarray(ridge.intercept_))


def _class_scores(
    kind: str, features: NDArray, targets: NDArray, classes: int
) -> tuple[NDArray, NDArray]:
    """[class, feature] weights and [class] biases. A class that these rows lack never wins."""
    seen = np.unique(targets)
    weight, bias = np.zeros((classes, features.shape[1])), np.full(classes, _NEVER)
    bias[seen] = 0
    if kind == "mass-mean":
        weight[seen] = [features[targets == each].mean(axis=0) for each in seen]
        bias[seen] = -(weight[seen] ** 2).sum(axis=1) / 2
    elif len(seen) > 1:
        logistic = LogisticRegression(C=1.0, max_iter=2000).fit(features, targets)
        # With two classes, scikit-learn scores only the second.
        scored = seen[-len(logistic.coef_) :]
        weight[scored], bias[scored] = logistic.coef_, logistic.intercept_
    return weight, bias
