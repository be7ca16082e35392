"""Cross-validated probes at every layer."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, cpu_count, delayed, parallel_config
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from arithlens.probes.linear import fit_probe
from arithlens.progress import Advance, ignore_progress

_MOST_WORKERS = 8


@dataclass(frozen=True)
class Sweep:
    scores: NDArray[np.float64]
    """[layer, row], each from the probe that did not train on the row's fold."""
    weight: NDArray[np.float64]
    """[layer, fold, feature]"""
    bias: NDArray[np.float64]
    """[layer, fold]"""

    def score(self, layers: Iterable[NDArray], fold: NDArray) -> NDArray[np.float64]:
        """[layer, row] scores of other rows, each by the probe that held out its `fold`."""
        rows = np.arange(len(fold))
        return np.stack(
            [
                (features @ weight.T + bias)[rows, fold]
                for features, weight, bias in zip(layers, self.weight, self.bias, strict=True)
            ]
        )


def sweep(
    kind: str,
    layers: Iterable[NDArray],
    targets: NDArray,
    fold: NDArray,
    advance: Advance = ignore_progress,
) -> Sweep:
    """`layers` yields [row, feature] arrays, and only a few are held at a time."""
    results = []
    # Small fits run several times faster on one BLAS thread each.
    with parallel_config("loky", inner_max_num_threads=1), threadpool_limits(1, "blas"):
        parallel = Parallel(
            min(cpu_count(), _MOST_WORKERS), return_as="generator", batch_size=1, max_nbytes=None
        )
        for result in parallel(delayed(_fit_layer)(kind, x, targets, fold) for x in layers):
            results.append(result)
            advance(1)
    return Sweep(*map(np.stack, zip(*results, strict=True)))


def _fit_layer(
    kind: str, features: NDArray, targets: NDArray, fold: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    scores = np.empty(len(targets))
    probes = []
    for index in range(fold.max() + 1):
        test = fold == index
        probes.append(fit_probe(kind, features[~test], targets[~test]))
        scores[test] = probes[-1].score(features[test])
    return scores, np.stack([p.weight for p in probes]), np.array([p.bias for p in probes])
