"""Features that need no model."""

from collections.abc import Sequence

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import CountVectorizer

from arithlens.datasets.problems import Problem

_MOST_TOKEN_FEATURES = 2000


def no_features(rows: int) -> NDArray[np.float64]:
    """Return [row, 1] zeros, on which a probe gives the commonest class or the mean."""
    return np.zeros((rows, 1))


def one_hot_digits(*columns: Sequence[int]) -> NDArray[np.float32]:
    """[row, 10 × digits]: each column's non-negative numbers, right-aligned, digit by digit."""
    width = max(len(str(number)) for column in columns for number in column)
    digits = [
        [int(digit) for number in row for digit in str(number).zfill(width)]
        for row in zip(*columns, strict=True)
    ]
    return rearrange(np.eye(10, dtype=np.float32)[digits], "row place value -> row (place value)")


def operand_digits(problems: Sequence[Problem]) -> NDArray[np.float32]:
    return one_hot_digits([each.a for each in problems], [each.b for each in problems])


def mixed_digit_sizes(digits: NDArray, width: int, seed: int) -> NDArray[np.float64]:
    """One random ReLU layer on the values of one-hot `digits`: smooth, and with no products."""
    values = rearrange(digits, "row (place value) -> row place value", value=10).argmax(axis=2)
    sizes = (values - 4.5) / np.arange(10).std()
    rng = np.random.default_rng(seed)
    weights, biases = rng.normal(size=(sizes.shape[1], width)), rng.normal(size=width)
    return np.maximum(sizes @ weights / sizes.shape[1] ** 0.5 + biases, 0)


def token_features(prompts: Sequence[Sequence[int]]) -> csr_array:
    """Counts of the commonest tokens, anywhere and at each distance from the prompt's end."""

    def names(tokens: Sequence[int]) -> list[str]:
        return [*map(str, tokens), *(f"{t} at {back}" for back, t in enumerate(reversed(tokens)))]

    counts = csr_array(CountVectorizer(analyzer=names, dtype=np.float32).fit_transform(prompts))
    # Not `max_features`, which breaks ties differently from one processor to another.
    commonest = np.argsort(-counts.sum(axis=0), kind="stable")[:_MOST_TOKEN_FEATURES]
    return counts[:, np.sort(commonest)]
