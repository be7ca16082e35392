"""Cross-validation folds, and labels shuffled as a control."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import BaseCrossValidator, GroupKFold

from arithlens.errors import ArithlensError


def assign_folds(groups: ArrayLike, folds: int, seed: int) -> NDArray[np.int64]:
    """Each row's test fold. Rows of a group share one."""
    groups = np.asarray(groups)
    if (count := len(np.unique(groups))) < folds:
        raise ArithlensError(
            f"{folds} folds need at least {folds} operand pairs, and there are {count}. "
            "Use more pairs, or lower --folds."
        )
    return folds_of(GroupKFold(folds, shuffle=True, random_state=seed), groups, groups)


def folds_of(splitter: BaseCrossValidator, targets: NDArray, groups: NDArray) -> NDArray[np.int64]:
    fold = np.empty(len(groups), np.int64)
    for index, (_, test) in enumerate(splitter.split(targets, targets, groups)):
        fold[test] = index
    return fold


def shuffle_labels(labels: NDArray, units: ArrayLike, seed: int) -> NDArray:
    """Permute labels among units, so that rows of a unit still agree and can still leak."""
    _, first, unit = np.unique(np.asarray(units), return_index=True, return_inverse=True)
    return np.random.default_rng(seed).permutation(labels[first])[unit]
