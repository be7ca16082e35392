"""Operand pairs in bulk, and their digits."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from arithlens.answers.positions import Layout, digit_name
from arithlens.datasets.problems import operand_range

SAMPLE = 1_000_000
OperandArrays = tuple[NDArray, NDArray]


def every_pair(digits: int) -> Iterator[OperandArrays]:
    """In chunks; up to three digits there is only one."""
    operands = np.array(operand_range(digits))
    for start in range(0, len(operands), 900):
        first = operands[start : start + 900]
        yield first.repeat(len(operands)), np.tile(operands, len(first))


def sampled_pairs(digits: int, seed: int, draw: int = 0) -> OperandArrays:
    """`SAMPLE` uniform pairs. Each `draw` of a seed is independent."""
    rng = np.random.default_rng([seed, draw])
    operands = rng.integers(1, 10, (2, SAMPLE)).astype(np.int64 if digits <= 18 else object)
    for remaining in range(digits - 1, 0, -9):
        scale = 10 ** min(9, remaining)
        operands = operands * scale + rng.integers(0, scale, (2, SAMPLE))
    return operands[0], operands[1]


def digit_of(numbers: NDArray, width: int, place: int) -> NDArray[np.int64]:
    """Place 1 is the most significant of `width`."""
    return (abs(numbers) // 10 ** (width - place) % 10).astype(np.int64)


def varying_digits(values: NDArray) -> dict[str, NDArray[np.int64]]:
    """The numbers' digits from the units up, and then their sign, but for any that never varies."""
    sizes = abs(values)
    width = len(str(sizes.max()))
    digits = {digit_name(power): sizes // 10**power % 10 for power in range(width)}
    digits["sign"] = (values < 0).astype(np.int64)
    return {name: digit for name, digit in digits.items() if (digit != digit[0]).any()}


def answer_digit(answers: NDArray, layout: Layout, position: str) -> NDArray[np.int64]:
    if position == "sign":
        return (answers < 0).astype(np.int64)
    return digit_of(answers, layout.width, int(position[1:]))


def pairs_to_check(digits: int) -> OperandArrays:
    """Every pair of up to two digits, and a fixed sample of longer ones."""
    if digits <= 2:
        return next(every_pair(digits))
    operands = operand_range(digits)
    a, b = np.random.default_rng(0).integers(operands.start, operands.stop, (2, 50_000))
    return a, b
