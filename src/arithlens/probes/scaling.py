"""The unit in which a probe takes each feature."""

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.ridge import ridge

# The kurtosis of a feature that is non-zero in one row of thirty. A normal feature's is 3.
_RARE_KURTOSIS = 30
# From this share of rare columns on, one scale for all columns is considered.
_MANY_RARE = 0.1
# Separate scales must then bring the error under this share of the one scale's error.
_CLEARLY_LESS = 0.9


def feature_scales(features: NDArray, targets: NDArray | None = None) -> NDArray[np.float64]:
    """Return the [feature] scales that [row, feature] `features` are to be divided by.

    A column's scale is its standard deviation, unless the column is rare: a few rows hold all of
    its variance, so that its kurtosis, E[(x − mean)⁴] / variance², is high. Such a deviation can be
    far too small for unseen rows, so it is raised to the median one.

    Where many columns are rare, scaling them up may also drown the others. With [row, target]
    `targets`, all columns then share one scale, unless separate ones predict left-out rows
    clearly better.
    """
    rows = len(features)
    centre = features.mean(axis=0, dtype=np.float64)
    squares = features - centre
    squares *= squares
    variances = squares.mean(axis=0)
    # Any less is the rounding of a constant's mean.
    varies = variances > (rows * np.finfo(np.float64).eps * centre) ** 2
    deviations = np.sqrt(np.where(varies, variances, 1))

    kurtosis = np.einsum("rf,rf->f", squares, squares) / rows / deviations**4
    is_rare = varies & (kurtosis > min(_RARE_KURTOSIS, rows / 2))
    if not is_rare.any():
        return deviations
    median = np.median(deviations[varies])
    separate = np.where(is_rare, np.maximum(deviations, median), deviations)
    if targets is None or is_rare.sum() < _MANY_RARE * varies.sum():
        return separate

    shared = np.full_like(separate, variances[varies].mean() ** 0.5)
    separate_error = _leave_one_out_error(features / separate, targets)
    shared_error = _leave_one_out_error(features / shared, targets)
    # These rows cannot show the harm of a tiny column that only unseen ones switch on.
    return separate if separate_error < _CLEARLY_LESS * shared_error else shared


def _leave_one_out_error(features: NDArray, targets: NDArray) -> float:
    return ridge(features, targets, test=features[:0]).training_error.sum()
