"""An arithmetic problem, apart from how it is written."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

Operands = tuple[int, ...]
"""The values of a, b and so on."""

OPERAND_NAMES = ascii_lowercase
MOST_DIGITS = 30


@dataclass(frozen=True)
class Problem:
    operands: Operands
    terms: tuple[int, ...]
    """The numbers as they appear, such as (-b, a)."""
    operator: str
    """What a prompt shows of the rule: the sign between the terms."""
    answer: int
    case: str = "all"
    """The kind of problem that it is, such as `a<b`."""

    @property
    def a(self) -> int:
        return self.operands[0]

    @property
    def b(self) -> int:
        return self.operands[1]

    @property
    def named_operands(self) -> dict[str, int]:
        return dict(zip(OPERAND_NAMES, self.operands, strict=False))

    @property
    def group(self) -> Operands:
        """The same for every order of its operands. A group stays together in a split."""
        return unordered(self.operands)


Form = Callable[..., Problem]
"""Makes a problem of its operands, as `difference` and `Rule.problem` do."""


def unordered(operands: Iterable[int]) -> Operands:
    return tuple(sorted(operands))


def group_numbers(problems: Iterable[Any]) -> list[int]:
    """For each problem, the number of its group."""
    return numbered(problem.group for problem in problems)


def group_numbers_in(predictions: Any) -> list[int]:
    """`group_numbers` for the rows of a DataFrame, which has a column for each operand."""
    columns = [predictions[name] for name in OPERAND_NAMES if name in predictions]
    return numbered(unordered(operands) for operands in zip(*columns, strict=True))


def numbered(keys: Iterable[Operands]) -> list[int]:
    """For each key, its place among the distinct ones in sorted order."""
    in_order = list(keys)
    number_of = {key: number for number, key in enumerate(sorted(set(in_order)))}
    return [number_of[key] for key in in_order]


def both_orders(pairs: Iterable[Operands]) -> list[Operands]:
    """(a, b) and then (b, a), for each pair."""
    ordered: list[Operands] = []
    for a, b in pairs:
        ordered += [(a, b), (b, a)]
    return ordered


def operand_range(digits: int) -> range:
    """Numbers of that many digits, with no leading zero."""
    return range(10 ** (digits - 1) if digits > 1 else 0, 10**digits)


def random_pairs(first: range, second: range, rng: random.Random) -> Iterator[Operands]:
    """Distinct uniform draws, until none is left."""
    # Not len(), which overflows on long operands.
    count = (first.stop - first.start) * (second.stop - second.start)
    drawn: set[Operands] = set()
    while len(drawn) < count:
        pair = rng.randrange(first.start, first.stop), rng.randrange(second.start, second.stop)
        if pair not in drawn:
            drawn.add(pair)
            yield pair
