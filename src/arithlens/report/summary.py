"""What a run says in words, tables and figures, for the terminal and the page alike."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from arithlens.runs.stored import StoredRun
from arithlens.stats.intervals import least_if_best_of
from arithlens.stats.metrics import Conditions

GAP = "–"
# A mean of float32 values can miss 0 or 1 by this much.
_ROUNDING = 1e-6
# And one of float64 values by this much.
_DOUBLE_ROUNDING = 1e-12

Named = Iterator[tuple[str, pd.DataFrame]]
"""Rows of metrics, under the name that a comparison gives them."""


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    brief: bool = True
    """Shown in the terminal as well as on the page."""


@dataclass(frozen=True)
class Summary:
    title: str
    findings: list[str]
    tables: list[Table]
    caveats: list[str] = field(default_factory=list)
    headline: str = ""
    """A sentence or two to open the page with, where the first finding will not do."""
    commands_before: list[str] = field(default_factory=list)
    """What must be run before the run's own command, to reproduce it."""
    question: str = ""
    """By default, that of the study's `Report`."""
    about_prompts: str = ""
    """What a reader of the page's prompts must know first."""
    about_task: str = ""
    """What the model was asked. By default, one of the prompts."""
    about_models: list[str] = field(default_factory=list)
    """By default, where each model is from and whether it writes its answers reversed."""
    writes_reversed: bool = False
    """For a study whose predictions have no parsed answers, from which that could be seen."""

    @property
    def introduction(self) -> str:
        return " ".join(filter(None, [*self.about_models, self.about_task]))


@dataclass(frozen=True)
class Comparison:
    """What a study itself says of several of its runs. The first finding opens the page."""

    findings: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def _nothing(run: StoredRun) -> Any:
    return ()


@dataclass(frozen=True)
class Report:
    """How one study's runs are shown, alone and in comparisons."""

    summarise: Callable[[StoredRun], Summary]
    draw: Callable[[StoredRun], Iterable[Picture]] = _nothing
    scores: Callable[[StoredRun], Named] = _nothing
    """For comparisons: single scores from 0 to 1, one row each."""
    curves: Callable[[StoredRun], Named] = _nothing
    """For comparisons: rows by layer, each named as `title: unit`."""
    controls: tuple[str, ...] = ()
    """How the names of those that are controls begin. No comparison opens with a control."""
    tested_with: Callable[[StoredRun], Conditions] = lambda run: {}
    """Settings as the run resolved them, under the names that other studies use."""
    compare: Callable[[Mapping[str, StoredRun]], Comparison] = lambda runs: Comparison()
    """For runs, by name, that are all of this study."""
    question: str = ""
    """What the study asks, and of which problems, in plain words."""


def select(metrics: pd.DataFrame, metric: str, **conditions: Any) -> pd.DataFrame:
    """The rows of `metric` that meet every condition."""
    # By position, since filtering the table would copy every column for each condition.
    kept = np.arange(len(metrics))
    for column, value in {"metric": metric, **conditions}.items():
        if column not in metrics:
            return metrics[:0]
        kept = kept[(metrics[column].iloc[kept] == value).to_numpy(bool, na_value=False)]
    return metrics.iloc[kept]


def one(metrics: pd.DataFrame, metric: str, **conditions: Any) -> Any:
    """The single such row, or None if it was not measured."""
    rows = select(metrics, metric, **conditions).dropna(subset="value")
    if len(rows) > 1:
        raise LookupError(f"{len(rows)} rows of {metric} match {conditions}")
    return rows.iloc[0] if len(rows) else None


def extremes(rows: pd.DataFrame) -> list[Any]:
    """The rows with the lowest value and the highest; only one if they are equal."""
    return [rows.loc[index] for index in dict.fromkeys((rows.value.idxmin(), rows.value.idxmax()))]


def verdict(lead: Any, best_of: int = 1) -> str:
    """What a paired difference allows one to say, at a site that was the `best_of` so many."""
    if least_if_best_of(best_of, lead.value, lead.low) > 0:
        return "beats"
    return "is clearly worse than" if lead.high < 0 else "does not clearly beat"


def percent(row: Any) -> str:
    if row is None:
        return GAP
    if pd.isna(row.low + row.high):
        return share(row.value)
    return f"{share(row.value)} [{100 * row.low:z.1f}, {100 * row.high:z.1f}]"


def share(value: float, decimals: int = 1) -> str:
    """As a percentage, which is never rounded to none or all."""
    step = 10**-decimals
    text = f"{100 * value:z.{decimals}f}"
    if float(text) == 0 and value > _ROUNDING:
        return f"under {step:g}%"
    if float(text) == 100 and value < 1 - _ROUNDING:
        return f"over {100 - step:g}%"
    return f"{text}%"


def points(row: Any) -> str:
    return _with_interval(row, "{:+z.1f}", 100)


def decimal(row: Any) -> str:
    return _with_interval(row, "{:z.2f}")


def significant(row: Any, largest: float = 0) -> str:
    """To three digits, for a quantity of no known scale. `largest` is as for `plain_number`."""
    if row is None:
        return GAP
    value, low, high = (plain_number(x, largest) for x in (row.value, row.low, row.high))
    return value if pd.isna(row.low + row.high) else f"{value} [{low}, {high}]"


def plain_number(value: float, largest: float = 0, digits: int = 3) -> str:
    """With no exponent. It is 0 if only rounding sets it off from 0, beside the `largest`."""
    if not np.isfinite(value):
        return str(value)
    if abs(value) <= max(_DOUBLE_ROUNDING, _ROUNDING * abs(largest)):
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def _with_interval(row: Any, pattern: str, scale: float = 1) -> str:
    if row is None:
        return GAP
    value, low, high = (pattern.format(x * scale) for x in (row.value, row.low, row.high))
    return value + ("" if pd.isna(row.low + row.high) else f" [{low}, {high}]")


def listed(items: Sequence[str]) -> str:
    """As in a sentence: a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def visible(token: str) -> str:
    """A token's text, with its spaces and line breaks shown."""
    return token.replace("\n", "↵").replace(" ", "␣") or "∅"
