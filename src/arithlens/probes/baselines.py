"""Features that need no model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def one_hot_digits(*columns: Sequence[int]) -> NDArray[np.float32]:
    """[row, 10 × digits]: each column's non-negative numbers, right-aligned, digit by digit."""
    width = max(len(str(number)) for column in columns for number in column)
    digits = [
        [int(digit) for number in row for digit in str(number).zfill(width)]
        for row in zip(*columns, strict=True)
    ]
    return np.eye(10, dtype=np.float32)[digits].reshape(len(digits), -1)
