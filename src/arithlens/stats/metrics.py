"""The rows of metrics.csv: what was measured, its estimate, and the conditions it holds under."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

Conditions = Mapping[str, object]
"""Columns such as layer and series, with their values."""


@dataclass(frozen=True)
class Estimate:
    """A value, with its 95% interval and its number of rows where it has them."""

    value: float
    low: float = math.nan
    high: float = math.nan
    n: int | None = None

    def named(self, name: str, /, **conditions: object) -> "Metric":
        return Metric(name, self, conditions)

    def reaching(self, low: float, high: float) -> "Estimate":
        """Widen the interval, so that it starts by `low` and ends no sooner than `high`."""
        return replace(self, low=min(self.low, low), high=max(self.high, high))


@dataclass(frozen=True)
class Metric:
    name: str
    estimate: Estimate
    conditions: Conditions

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Metric":
        """Read a row that `as_row` made."""
        conditions = dict(row)
        name = conditions.pop("metric")
        figures = [conditions.pop(column, None) for column in ("value", "low", "high", "n")]
        return cls(name, Estimate(*figures), conditions)

    def as_row(self) -> dict[str, object]:
        return {"metric": self.name, **vars(self.estimate), **self.conditions}

    def where(self, **conditions: object) -> "Metric":
        return Metric(self.name, self.estimate, {**self.conditions, **conditions})


Metrics = Iterable[Metric]


def under(metrics: Metrics, /, **conditions: object) -> list[Metric]:
    """Return each of `metrics` with these further conditions."""
    return [metric.where(**conditions) for metric in metrics]


def as_table(metrics: Metrics) -> pd.DataFrame:
    return pd.DataFrame([metric.as_row() for metric in metrics])
