"""A rival to any curve through the activations: their own principal components."""

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.device import as_array, as_tensor, on_the_cpu_if_full
from arithlens.probes.ridge import principal_axes


@on_the_cpu_if_full
def projected(activations: NDArray, rank: int, fold: NDArray) -> NDArray[np.float64]:
    """Project the activations onto the first `rank` principal components of the other folds.

    Unlike a fit, this looks at the number's own vector.
    """
    projections = np.empty(activations.shape)
    for held_out in np.unique(fold):
        test = fold == held_out
        centre = activations[~test].mean(axis=0, dtype=np.float64)
        _, axes = principal_axes(as_tensor(activations[~test] - centre))
        largest = as_array(axes[:, -rank:])
        projections[test] = centre + (activations[test] - centre) @ largest @ largest.T
    return projections
