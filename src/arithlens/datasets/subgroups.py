"""Subgroup quality: how well some operand digits alone can predict some answer digits.

Q = Σₓ max_c P(x, c), the accuracy of the best lookup table from inputs x to outputs c.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binomtest, entropy

from arithlens.datasets.populations import (
    OperandArrays,
    answer_digit,
    digit_of,
    every_pair,
    sampled_pairs,
)
from arithlens.datasets.rules import Rule
from arithlens.errors import ArithlensError
from arithlens.stats.metrics import Estimate, Metric, Metrics, under

MOST_ENUMERATED_DIGITS = 3
MOST_SEARCHED_DIGITS = 6
# A sample fills a table over more input digits too thinly.
MOST_SAMPLED_INPUTS = 4
_MOST_OUTPUTS = 12


class Subgroups:
    """Exact up to three digits. Beyond, tables are fitted on one sample and scored on another."""

    def __init__(self, rule: Rule, digits: int, seed: int = 0):
        self._rule, self._digits = rule, digits
        self._layout = rule.layout(digits)
        self.inputs = [f"{operand}{place + 1}" for operand in "AB" for place in range(digits)]
        self.outputs = self._layout.positions
        self.exact = digits <= MOST_ENUMERATED_DIGITS
        self.most_inputs = 2 * digits if self.exact else MOST_SAMPLED_INPUTS
        fit = next(every_pair(digits)) if self.exact else sampled_pairs(digits, seed)
        self._fit = self._columns(fit)
        self._test = self._fit if self.exact else self._columns(sampled_pairs(digits, seed, 1))

    def quality(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Metric]:
        """Rows of `quality`, `domain_size` and `entropy` for one subgroup."""
        self.check(inputs, outputs)
        fit = pd.DataFrame({"x": _code(self._fit, inputs), "c": _code(self._fit, outputs)})
        counts = fit.groupby(["x", "c"]).size().sort_values(kind="stable").reset_index()
        table = counts.drop_duplicates("x", keep="last").set_index("x").c
        truth = _code(self._test, outputs)
        hits = int((table.reindex(_code(self._test, inputs)).to_numpy() == truth).sum())
        size = len(truth)
        low, high = (np.nan, np.nan) if self.exact else binomtest(hits, size).proportion_ci()
        domain = math.prod(9 if name[1:] == "1" and self._digits > 1 else 10 for name in inputs)
        found = [
            Estimate(hits / size, low, high, size).named("quality"),
            Estimate(domain, n=size).named("domain_size"),
            Estimate(entropy(fit.c.value_counts(), base=2), n=size).named("entropy"),
        ]
        return under(
            found,
            inputs=" ".join(inputs) or "none",
            position=" ".join(outputs),
            budget=len(inputs),
            method="exact" if self.exact else "sampled",
        )

    def best(self, budget: int, outputs: Sequence[str]) -> Metrics:
        """For each output in turn, the rows of its best subgroup of `budget` operand digits."""
        self.check((), outputs)
        leaders = dict.fromkeys(outputs, (0, tuple[str, ...]()))
        for inputs in combinations(self.inputs, budget):
            cell = 10 * _code(self._fit, inputs)
            for output in outputs:
                table = np.bincount(cell + self._fit[output], minlength=10 ** (budget + 1))
                if (hits := table.reshape(-1, 10).max(axis=1).sum()) > leaders[output][0]:
                    leaders[output] = hits, inputs
        for output, (_, inputs) in leaders.items():
            yield from self.quality(inputs, [output])

    def check(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        for flag, given, known in (
            ("--inputs", inputs, self.inputs),
            ("--output", outputs, self.outputs),
        ):
            if unknown := [name for name in given if name not in known]:
                raise ArithlensError(
                    f"{flag} {unknown[0]!r} is not a digit of this task. It has {', '.join(known)}."
                )
        if len(inputs) > self.most_inputs:
            raise ArithlensError(
                f"Past {MOST_ENUMERATED_DIGITS}-digit operands quality is estimated from samples, "
                f"which allows at most {MOST_SAMPLED_INPUTS} --inputs."
            )

    def _columns(self, operands: OperandArrays) -> dict[str, NDArray[np.int8]]:
        answers = self._rule.on_arrays(*operands, self._digits)
        columns = {
            name: answer_digit(answers, self._layout, name).astype(np.int8) for name in self.outputs
        }
        for name in self.inputs:
            operand = operands[name[0] == "B"]
            columns[name] = digit_of(operand, self._digits, int(name[1:])).astype(np.int8)
        return columns


def _code(columns: dict[str, NDArray[np.int8]], names: Sequence[str]) -> NDArray[np.int64]:
    """The named digits as one number."""
    if len(names) > _MOST_OUTPUTS:
        raise ArithlensError(f"A subgroup may have at most {_MOST_OUTPUTS} --output digits.")
    code = np.zeros(len(columns["A1"]), np.int64)
    for name in names:
        code = 10 * code + columns[name]
    return code
