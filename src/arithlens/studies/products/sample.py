"""The problems that product probes are fitted and scored on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from arithlens.datasets.problems import numbered, unordered
from arithlens.errors import ArithlensError
from arithlens.probes.baselines import one_hot_digits
from arithlens.probes.folds import assign_folds
from arithlens.probes.residual_ridge import Fold, make_folds

_FEWEST_SCORED = 20


@dataclass(frozen=True)
class Sample:
    a: NDArray[np.int64]
    b: NDArray[np.int64]
    answers: list[int]
    folds: int
    seed: int
    held_out: NDArray[np.bool_] | None = None
    """Rows that a fine-tuned model never trained on. If given, only they are scored."""

    @cached_property
    def pair(self) -> NDArray[np.int64]:
        """For each row, the number of its group."""
        operands = zip(self.a.tolist(), self.b.tolist(), strict=True)
        return np.array(numbered(map(unordered, operands)))

    def split(self, facts: NDArray | None = None, usable: NDArray | None = None) -> list[Fold]:
        """Folds that hold out operand pairs or, given `facts`, those facts."""
        rows = np.ones(len(self.a), bool) if usable is None else usable
        groups = self.pair if facts is None else facts
        run_has_the_split = facts is None and self.held_out is not None
        fold = None if run_has_the_split else assign_folds(groups, self.folds, self.seed)
        if self.held_out is None:
            return make_folds(rows, rows, fold)
        return make_folds(rows & ~self.held_out, rows & self.held_out, fold)

    def require_enough(self, baseline_columns: int) -> None:
        """With few pairs the baseline fits anything, and a gain's interval means nothing."""
        fitted = scored = self.pair
        if self.held_out is not None:
            fitted = self.pair[~self.held_out]
            scored = self.pair[self.held_out]
        have = len(set(fitted))
        need = 2 * baseline_columns
        if have < need:
            raise ArithlensError(
                f"Too few operand pairs: {have} to fit on, and the baseline needs about {need}. "
                "Raise --pairs, or fine-tune with a larger --train-size."
            )
        if len(set(scored)) < _FEWEST_SCORED:
            raise ArithlensError(
                f"The run holds out fewer than {_FEWEST_SCORED} operand pairs. Fine-tune with a "
                "larger --test-size."
            )

    def operand_digits(self) -> NDArray:
        return one_hot_digits(self.a.tolist(), self.b.tolist())

    def baseline(self, whole_operands: bool) -> NDArray:
        """Z: what can be read off the prompt and the answer without any arithmetic."""
        parts = [self.operand_digits(), one_hot_digits([abs(answer) for answer in self.answers])]
        parts.append(np.array(self.answers)[:, None] < 0)
        if whole_operands and self.a.max() < 100:
            parts += [np.eye(100)[self.a], np.eye(100)[self.b]]
        elif whole_operands:
            # Longer operands hardly repeat, so the bits that Egyptian targets depend on stand in.
            bits = np.arange(int(self.b.max()).bit_length())
            parts.append((self.b[:, None] >> bits) & 1)
        columns = np.hstack(parts, dtype=np.float64)
        return columns[:, columns.any(axis=0)]
