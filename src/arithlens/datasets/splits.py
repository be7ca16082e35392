"""Training, validation and test pairs."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from arithlens.datasets.problems import Operands, operand_range, random_pairs
from arithlens.errors import ArithlensError

# The paper's two-digit sizes: 80% and 10% of 8,100 pairs.
TRAIN_SIZE = 6480
TEST_SIZE = 810


@dataclass(frozen=True)
class HeldOut:
    kind: str
    """`pair` keeps (a, b) and (b, a) on one side of the split; `row` does not."""
    validation: list[Operands]
    test: list[Operands]

    @property
    def pairs(self) -> set[Operands]:
        return {*self.validation, *self.test}


def hold_out(digits: int, kind: str, size: int | None, seed: int) -> HeldOut:
    population = _population(digits)
    size = size or min(TEST_SIZE, population // 10)
    if 2 * size + 2 > population:
        raise ArithlensError(
            f"--test-size {size:,} leaves nothing to train on: {digits}-digit operands make "
            f"{population:,} pairs, and validation takes as many as the test."
        )
    taken: set[Operands] = set()
    parts = {}
    for name in ("test", "validation"):
        chosen: list[Operands] = []
        for a, b in _shuffled_pairs(digits, f"{name} {seed}"):
            group = sorted({(a, b), (b, a)}) if kind == "pair" else [(a, b)]
            # In a small population a tie can fill the last place; a large one goes over by one.
            fits = len(chosen) + len(group) <= size or digits > 2
            if fits and (a, b) not in taken:
                chosen += group
                taken.update(group)
            if len(chosen) >= size:
                break
        parts[name] = chosen
    return HeldOut(kind, parts["validation"], parts["test"])


def training_pairs(digits: int, held_out: HeldOut, size: int | None, seed: int) -> list[Operands]:
    """Pairs outside `held_out`. A smaller size gives the start of a larger one's list."""
    excluded = held_out.pairs
    available = _population(digits) - len(excluded)
    if size and size > available:
        raise ArithlensError(
            f"--train-size {size:,} is too large: {digits}-digit operands leave {available:,} "
            "pairs after validation and test."
        )
    pairs = (pair for pair in _shuffled_pairs(digits, f"train {seed}") if pair not in excluded)
    return list(islice(pairs, size or min(TRAIN_SIZE, available)))


def _population(digits: int) -> int:
    operands = operand_range(digits)
    return (operands.stop - operands.start) ** 2


def _shuffled_pairs(digits: int, seed: str) -> Iterator[Operands]:
    operands = operand_range(digits)
    rng = random.Random(seed)
    if digits > 2:
        return random_pairs(operands, operands, rng)
    pairs = list(product(operands, operands))
    rng.shuffle(pairs)
    return iter(pairs)
