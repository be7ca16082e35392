"""Directions to steer along."""

import numpy as np
from numpy.typing import NDArray


def mean_difference(features: NDArray, chosen: NDArray) -> NDArray[np.float32]:
    """Return the [feature] direction from the other rows' mean to that of the `chosen` rows.

    Its length is the standard deviation of the [row, feature] `features` along it.
    """
    features = features.astype(np.float64)
    difference = features[chosen].mean(axis=0) - features[~chosen].mean(axis=0)
    length = np.linalg.norm(difference)
    # At layer 0 the two means are equal but for rounding.
    if length <= 1e-6 * np.abs(features).max():
        return np.zeros(len(difference), np.float32)
    unit = difference / length
    return (unit * (features @ unit).std()).astype(np.float32)


def random_like(direction: NDArray, count: int, seed: int) -> NDArray[np.float32]:
    """Draw [count, feature] directions, uniformly from those as long as `direction`."""
    drawn = np.random.default_rng(seed).standard_normal((count, len(direction)))
    scale = np.linalg.norm(direction) / np.linalg.norm(drawn, axis=1, keepdims=True)
    return (drawn * scale).astype(np.float32)
