"""One linear probe, expressed on raw activations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler

from arithlens.probes.ridge import ALPHAS

_NEVER = -1e6


@dataclass(frozen=True)
class Probe:
    weight: NDArray[np.float64]
    """[feature], or [feature, class] for more than two classes."""
    bias: NDArray[np.float64]

    def score(self, features: NDArray) -> NDArray[np.float64]:
        """The predicted number, the margin of class 1 over class 0, or a score per class."""
        return features @ self.weight + self.bias


def predicted_classes(scores: NDArray) -> NDArray[np.int64]:
    return scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.int64)


def fit_probe(kind: str, features: NDArray, targets: NDArray, classes: int = 2) -> Probe:
    """`kind` is logistic, mass-mean or ridge. Features are standardised on these rows alone."""
    scaler = StandardScaler()
    standard = scaler.fit_transform(features.astype(np.float64))
    if kind == "ridge":
        ridge = RidgeCV(ALPHAS).fit(standard, targets)
        weight, bias = ridge.coef_, ridge.intercept_
    else:
        weight, bias = _class_scores(kind, standard, targets.astype(np.int64), classes)
        if classes == 2:
            weight, bias = weight[1] - weight[0], bias[1] - bias[0]
    weight = weight / scaler.scale_
    return Probe(weight.T, bias - weight @ scaler.mean_)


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
