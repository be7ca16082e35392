"""Linear probes, expressed on raw activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from arithlens.probes.device import as_array, as_tensor, on_the_cpu_if_full, quick_dtype
from arithlens.probes.logistic import NEVER
from arithlens.probes.logistic_folds import logistic_weights
from arithlens.probes.ridge import ALPHAS, ridge
from arithlens.probes.scaling import FoldRows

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
    """Fit one probe on all the rows, as `fit_probes` does."""
    [[probe]] = fit_probes(kind, features, [targets], [np.arange(len(targets))], classes)
    return probe


@on_the_cpu_if_full
def fit_probes(
    kind: str,
    features: Any,
    label_sets: Sequence[NDArray],
    training_rows: Sequence[NDArray],
    classes: int = 2,
) -> list[list[Probe]]:
    """Fit a probe for each fold, and within that for each label set.

    The [row, feature] `features` are standardised on each fold's `training_rows` alone, in the
    scales that suit the first label set. Sparse ones are counts. `kind` is one of:

    - `logistic`: multinomial logistic regression, with an L2 penalty at C = 1.
    - `mass-mean`: the nearest class mean. With two classes, its direction is the difference of
      their means (Marks and Tegmark, 2023).
    - `ridge`: for a number, with the penalty that has the least leave-one-out error.
    """
    are_counts = issparse(features)
    if are_counts:
        if kind == "ridge" and min(len(training_rows[0]), features.shape[1]) > _MOST_TO_FACTORISE:
            return [_sparse_ridges(features, label_sets, rows) for rows in training_rows]
        features = features.toarray()

    dtype = torch.float64
    if kind == "logistic":
        scores = len(features) * classes * len(label_sets) * len(training_rows)
        dtype = quick_dtype(features, scores if classes > 2 else 0)
    features = as_tensor(features, dtype)
    targets = _as_columns(label_sets, 0 if kind == "ridge" else classes).to(features.dtype)
    folds = [
        FoldRows.of(features, as_tensor(rows, torch.int64), targets[0].T, are_counts)
        for rows in training_rows
    ]
    if kind == "logistic":
        weights = logistic_weights(features, targets[:, 1:] if classes == 2 else targets, folds)
    else:
        fit = _ridge_weights if kind == "ridge" else _mass_mean_weights
        by_fold = [fit(fold.standardised(features), targets[..., fold.rows]) for fold in folds]
        weights = torch.stack(by_fold)
    return [_on_raw_features(*of_fold) for of_fold in zip(weights, folds, strict=True)]


def _as_columns(label_sets: Sequence[NDArray], classes: int) -> Tensor:
    """Return one-hot [label set, class, row], or [label set, 1, row] numbers with no classes."""
    labels = as_tensor(np.array(label_sets, float))[:, None]
    return labels if classes == 0 else labels == as_tensor(np.arange(classes))[:, None]


def _ridge_weights(standard: Tensor, numbers: Tensor) -> Tensor:
    """Return [label set, 1, feature + 1] weights, of which the last is the bias."""
    fit = ridge(standard, numbers[:, 0].T)
    return torch.cat([fit.weights, fit.offset[None]]).T[:, None]


def _mass_mean_weights(standard: Tensor, one_hot: Tensor) -> Tensor:
    """Return [label set, class, feature + 1] weights. Two classes give their difference."""
    counts = one_hot.sum(dim=2, keepdim=True)
    means = one_hot @ standard / counts.clamp(min=1)
    # The nearest mean m is the one with the highest x·m − |m|² / 2.
    bias = torch.where(counts > 0, -means.square().sum(dim=2, keepdim=True) / 2, NEVER)
    weights = torch.cat([means, bias], dim=2)
    return weights.diff(dim=1) if weights.shape[1] == 2 else weights


def _on_raw_features(weights: Tensor, fold: FoldRows) -> list[Probe]:
    """Fold the standardisation into [label set, class, feature + 1] weights."""
    weights = weights.double()
    raw = weights[..., :-1] * fold.varies / fold.scale.double()
    biases = weights[..., -1] - raw @ fold.centre.double()
    probes = []
    for weight, bias in zip(as_array(raw), as_array(biases), strict=True):
        probes.append(Probe(weight[0], bias[0]) if len(bias) == 1 else Probe(weight.T, bias))
    return probes


def _sparse_ridges(counts: Any, label_sets: Sequence[NDArray], rows: NDArray) -> list[Probe]:
    return [_sparse_ridge(counts[rows], targets[rows]) for targets in label_sets]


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

    best = fit(min(ALPHAS, key=left_out_error), standard, targets)
    return Probe(best.coef_ / scaler.scale_, np.asarray(best.intercept_))
