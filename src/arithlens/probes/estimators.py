"""A user's scikit-learn estimator, in the place of a linear probe."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor

from arithlens.errors import ArithlensError

_LEAST_MARGIN = 1e-6


def seeded(estimator: Any, seed: int) -> BaseEstimator:
    """Return a copy of the estimator in which every part that had no seed has `seed`."""
    can_predict = isinstance(estimator, BaseEstimator) and (
        is_classifier(estimator) or is_regressor(estimator)
    )
    if not can_predict:
        raise ArithlensError(
            "probe is logistic, mass-mean, or a scikit-learn classifier or regressor such as "
            f"SVC(), not {estimator!r:.80}."
        )
    seeds = {}
    for name, value in estimator.get_params().items():
        if name.endswith("random_state") and value is None:
            seeds[name] = seed
    return clone(estimator).set_params(**seeds)


def held_out_scores(
    estimator: BaseEstimator, train: NDArray, targets: NDArray, test: NDArray, classes: int
) -> NDArray[np.float64]:
    """Fit a copy of the estimator, and score the `test` rows as a linear probe would.

    The scores are [row] numbers if `classes` is 0, [row] margins if it is 2, and otherwise
    [row, class]. They always agree with the estimator's own `predict`.
    """
    fitted = clone(estimator).fit(train, targets)
    predicted = fitted.predict(test)
    if classes == 0:
        return np.ravel(predicted)
    if classes > 2:
        return np.eye(classes)[predicted]

    if hasattr(fitted, "decision_function"):
        margins = fitted.decision_function(test)
    elif hasattr(fitted, "predict_proba"):
        margins = fitted.predict_proba(test)[:, -1] - 0.5
    else:
        margins = predicted - 0.5
    return np.where(predicted == 1, np.maximum(margins, _LEAST_MARGIN), np.minimum(margins, 0))
