"""The intermediate results of a multiplication, under each method."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.answers.positions import Layout
from arithlens.datasets.algorithms import Algorithm
from arithlens.datasets.built_in_algorithms import built_in_text
from arithlens.datasets.populations import answer_digit, digit_of
from arithlens.datasets.rules import Rule
from arithlens.datasets.variables import Variable
from arithlens.errors import ArithlensError

MOST_TARGET_DIGITS = 18
# The order of the targets in stored runs: by method, and within one by how their names begin.
_ORDER = {
    "lattice": ("A", "column", "running", "carry"),
    "standard": ("A", "B"),
    "egyptian": ("doubling", "selected", "a"),
    "repetitive": ("a*(b-", "a*(b/"),
}


@dataclass(frozen=True, kw_only=True)
class Target(Variable):
    method: str
    fact: NDArray[np.int64] | None = None
    """For a lattice cell, a number for the unordered pair of digits that it multiplies."""

    @property
    def is_egyptian(self) -> bool:
        return self.method == "egyptian"

    def digits(self) -> dict[str, NDArray[np.int64]]:
        layout = Layout.covering(int(self.values.min()), int(self.values.max()))
        return {place: answer_digit(self.values, layout, place) for place in layout.positions}


def choose_targets(
    a: NDArray, b: NDArray, digits: int, methods: Sequence[str], names: Sequence[str]
) -> list[Target]:
    """Every target of `methods`, then those in `names`, which may also be rules."""
    known = {target.name.lower(): target for target in _named_targets(a, b, digits)}
    if not methods and not names:
        last = digits
        names = [f"A1*B{last}", f"A{last}*B{last}", f"A{last}*b", "column1", "carry1"]
        names += ["a*(b-1)"]
    chosen = [target for target in known.values() if target.method in methods]
    for name in names:
        key = name.lower().replace(" ", "").replace("×", "*")
        chosen.append(known.get(key) or _rule_target(name, a, b, digits))
    return list({target.name: target for target in chosen}.values())


def _named_targets(a: NDArray, b: NDArray, digits: int) -> Iterator[Target]:
    for method, starts in _ORDER.items():
        algorithm = Algorithm.parse(built_in_text(method, digits), digits)
        values, names = algorithm.values(a, b), [step.name for step in algorithm.steps]
        for name in (name for start in starts for name in names if name.startswith(start)):
            fact = None
            if re.fullmatch(r"A\d\*B\d", name):
                x, y = (values[factor] for factor in name.split("*"))
                fact = 10 * np.minimum(x, y) + np.maximum(x, y)
            yield Target(name, values[name], method=method, fact=fact)
    for place in range(1, 2 * digits + 1):
        yield Target(f"C{place}", digit_of(a * b, 2 * digits, place), method="answer")


def _rule_target(text: str, a: NDArray, b: NDArray, digits: int) -> Target:
    try:
        rule = Rule.parse(text)
    except ArithlensError as error:
        raise ArithlensError(
            f"--target {error} Named targets include A1*B{digits}, A1*b, column1 and carry0; "
            "--method with --dry-run lists them."
        ) from None
    if max(map(abs, rule.extremes(digits))) >= 10**MOST_TARGET_DIGITS:
        raise ArithlensError(f"--target {text} can exceed {MOST_TARGET_DIGITS} digits.")
    return Target(rule.text, rule.on_arrays(a, b, digits).astype(np.int64), method="rule")
