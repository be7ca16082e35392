"""Circular probes, which read a residue or a digit as an angle (Levy and Geva, 2025)."""

from collections.abc import Sequence

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray

from arithlens.probes.device import as_array, as_tensor, on_the_cpu_if_full
from arithlens.probes.helix import on_circle
from arithlens.probes.linear import settled
from arithlens.probes.ridge import ridge
from arithlens.probes.scaling import FoldRows


@on_the_cpu_if_full
def read_circles(
    features: NDArray, wanted: Sequence[tuple[NDArray, int]], fold: NDArray
) -> NDArray[np.float64]:
    """Predict where values lie on their circles, as [circle, row, (cos, sin)].

    `wanted` has each circle's [row] values and its period T. Ridge maps the [row, feature]
    `features` to cos 2πv/T and sin 2πv/T, and each row is predicted with its `fold` held out.
    """
    targets = np.hstack([on_circle(values, period) for values, period in wanted])
    points = np.empty(targets.shape)
    on_device = as_tensor(features)
    for held_out in np.unique(fold):
        test = fold == held_out
        training = FoldRows.of(on_device, as_tensor(np.flatnonzero(~test), torch.int64))
        fit = ridge(training.standardised(on_device), as_tensor(targets[~test]))
        test_rows = as_tensor(np.flatnonzero(test), torch.int64)
        points[test] = as_array(fit.predict(training.standardised(on_device, test_rows)))
    return rearrange(points, "row (circle xy) -> circle row xy", xy=2)


def nearest_residues(points: NDArray, period: int) -> NDArray[np.intp]:
    """Return the residue whose angle is nearest to each of the [row, (cos, sin)] `points`."""
    residues = on_circle(np.arange(period), period)
    return settled(points @ residues.T).argmax(axis=1)
