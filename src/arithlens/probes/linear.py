"""One linear probe, expressed on raw activations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler


@dataclass(frozen=True)
class Probe:
    weight: NDArray[np.float64]
    bias: float

    def score(self, features: NDArray) -> NDArray[np.float64]:
        """Positive for the true class, or the predicted value."""
        return features @ self.weight + self.bias


def fit_probe(kind: str, features: NDArray, targets: NDArray) -> Probe:
    """`kind` is logistic, mass-mean or ridge. Features are standardised on these rows alone."""
    scaler = StandardScaler()
    standard = scaler.fit_transform(features.astype(np.float64))
    if kind != "ridge" and targets.min() == targets.max():
        # A shuffled control on very few pairs can leave a fold with one class.
        return Probe(np.zeros(standard.shape[1]), 1.0 if targets[0] else -1.0)
    if kind == "mass-mean":
        positive, negative = standard[targets].mean(axis=0), standard[~targets].mean(axis=0)
        weight, bias = positive - negative, (negative - positive) @ (positive + negative) / 2
    else:
        estimator = {
            "logistic": LogisticRegression(C=1.0, max_iter=2000),
            "ridge": RidgeCV(np.logspace(-1, 5, 13)),
        }[kind].fit(standard, targets)
        weight, bias = estimator.coef_.ravel(), np.ravel(estimator.intercept_)[0]
    weight = weight / scaler.scale_
    return Probe(weight, float(bias - weight @ scaler.mean_))
