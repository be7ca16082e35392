"""Cross-validation folds that keep related rows on one side of every split."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import BaseCrossValidator, GroupKFold, StratifiedGroupKFold

from arithlens.datasets.variables import Variable
from arithlens.errors import ArithlensError


@dataclass(frozen=True)
class Folds:
    of_row: NDArray[np.int64]
    """The fold in which each row is tested."""
    groups: NDArray[np.int64]
    """Rows of one group are resampled together, for intervals."""
    seed: int
    repeats: ArrayLike | None = None
    """Rows that ask the same thing, and so keep one label when labels are shuffled. By default,
    those of a group that have the same label."""

    @classmethod
    def by_group(cls, groups: NDArray[np.int64], count: int, seed: int) -> "Folds":
        """Deal the groups into `count` folds at random."""
        return cls(assign_folds(groups, count, seed), groups, seed)

    @classmethod
    def balanced(
        cls,
        variable: Variable,
        inputs: Sequence[Hashable],
        named_groups: Sequence[Hashable] | None,
        count: int,
        seed: int,
    ) -> "Folds":
        """Make folds with each class spread over them. Rows with equal `inputs` are one group."""
        groups = _joined(inputs, inputs if named_groups is None else named_groups)
        group_count = groups.max() + 1
        if group_count < count:
            raise ArithlensError(
                f"Too few groups: {count} folds need {count}, and there are {group_count} once "
                "identical prompts are joined. Add data, or lower --folds."
            )
        if not variable.classes:
            return cls.by_group(groups, count, seed)

        _require_classes_to_split(variable.classes, variable.values, groups, count)
        with warnings.catch_warnings(action="ignore"):  # About classes missing from some folds.
            splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
            fold = _folds_of(splitter, variable.values, groups)
        # A fold can come out empty, so the others are numbered again with no gap.
        _, renumbered = np.unique(fold, return_inverse=True)
        return cls(renumbered, groups, seed)

    def shuffled(self, values: NDArray) -> NDArray:
        """Permute `values`, in such a way that repeated rows still agree and can still leak."""
        repeats = self.repeats
        if repeats is None:
            repeats = pd.Series(values).groupby([self.groups, values]).ngroup()
        _, first_rows, repeat_of_row = np.unique(
            np.asarray(repeats), return_index=True, return_inverse=True
        )
        permuted = np.random.default_rng(self.seed).permutation(values[first_rows])
        return permuted[repeat_of_row]


def assign_folds(groups: ArrayLike, folds: int, seed: int) -> NDArray[np.int64]:
    """Return the fold in which each row is tested. The rows of a group share one."""
    groups = np.asarray(groups)
    count = len(np.unique(groups))
    if count < folds:
        raise ArithlensError(
            f"{folds} folds need at least {folds} operand pairs, and there are {count}. "
            "Use more pairs, or lower --folds."
        )
    return _folds_of(GroupKFold(folds, shuffle=True, random_state=seed), groups, groups)


def _require_classes_to_split(
    classes: Sequence[str], labels: NDArray, groups: NDArray, folds: int
) -> None:
    groups_by_class = pd.Series(groups).groupby(labels).nunique()
    if groups_by_class.min() < 2:
        rarest = classes[groups_by_class.idxmin()]
        raise ArithlensError(
            f"Too few groups: class {rarest!r} is in only one, "
            "so it cannot be both learnt and tested. Add examples of it, or remove it."
        )
    if np.bincount(labels).max() < folds:
        raise ArithlensError(f"No class has {folds} rows, one for each fold. Lower --folds.")


def _folds_of(splitter: BaseCrossValidator, targets: NDArray, groups: NDArray) -> NDArray[np.int64]:
    fold = np.empty(len(groups), np.int64)
    for index, (_, test) in enumerate(splitter.split(targets, targets, groups)):
        fold[test] = index
    return fold


def _joined(first: Sequence[Hashable], second: Sequence[Hashable]) -> NDArray[np.int64]:
    """Return a number for each row, equal for rows that are linked through either kind of key.

    The keys are the nodes of a graph, in which each row is an edge between its two keys.
    """
    first_nodes = _numbered(first)
    second_nodes = first_nodes.max() + 1 + _numbered(second)
    nodes = second_nodes.max() + 1
    edges = coo_array((np.ones(len(first)), (first_nodes, second_nodes)), shape=(nodes, nodes))
    _, component_of_node = connected_components(edges, directed=False)
    return component_of_node[first_nodes]


def _numbered(keys: Sequence[Hashable]) -> NDArray[np.intp]:
    numbers, _ = pd.factorize(pd.Series(keys, dtype=object))
    return numbers
