"""Sweeping captures that have several sites in a layer: token positions, or heads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.each_site import Layers
from arithlens.sites import HEAD, RESID
from arithlens.stats.metrics import Metric, Metrics


@dataclass(frozen=True)
class SiteAxes:
    component: str
    places: Mapping[str, Sequence[int]]
    """By column of metrics.csv, in the order of a capture's axes."""

    @classmethod
    def of(
        cls, component: str, layers: int, positions: Sequence[int] | None, heads: int
    ) -> "SiteAxes":
        places = {"layer" if component == RESID else "block": range(layers), "position": positions}
        places["index"] = range(heads) if component == HEAD else None
        return cls(component, {name: own for name, own in places.items() if own is not None})

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.places.values()))

    def named(self, metrics: Metrics) -> Metrics:
        """A sweep numbers its sites as layers. This gives each its own columns."""
        kind = {"component": self.component} if self.component != RESID else {}
        for metric in metrics:
            conditions = dict(metric.conditions)
            indices = np.unravel_index(conditions.pop("layer"), self.shape)  # type: ignore[call-overload]
            where = {k: own[i] for (k, own), i in zip(self.places.items(), indices, strict=True)}
            yield Metric(metric.name, metric.estimate, {**conditions, **where, **kind})


@dataclass(frozen=True)
class BySite:
    """Layers of [row, ..., feature] as [row, site, feature], which can be read again."""

    layers: Layers

    def __iter__(self) -> Iterator[NDArray]:
        return (x.reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1]) for x in self.layers)

    def __length_hint__(self) -> int:
        return length_hint(self.layers)
