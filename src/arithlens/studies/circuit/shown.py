"""A run's circuits as its report shows them: one for each place of a rule, or else just one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from arithlens.report.summary import one, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.circuit.verdicts import NO, is_firm

NAMES = {"resid": "stream", "attn": "attention", "mlp": "MLP", "head": "head", "neuron": "neuron"}
_SITE = ["component", "block", "index", "position"]
# Below this share of the largest effect, an effect is too small to name.
_NEGLIGIBLE = 0.01


@dataclass(frozen=True, eq=False)
class Circuit:
    run: StoredRun
    metrics: pd.DataFrame
    has_shares: bool
    tokens: list[str]
    name: str = ""
    """That of its digit."""
    suffix: str = ""
    """What follows the names of its figures and arrays."""

    @property
    def subject(self) -> str:
        """To follow a title."""
        return f", for the {self.name}" if self.name else ""

    @cached_property
    def rounding(self) -> float:
        noise = one(self.run.metrics, "rounding_noise")
        return 0 if noise is None else noise.value

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each site's best figure, the largest first: as a share of the gap, where there is one.

        An estimate gives way to the exact effect, if that was measured and is beyond rounding.
        `is_exact` says which a row is, and `is_clear` whether it stands out from chance.
        """
        site = [column for column in _SITE if column in self.metrics]
        checked = select(self.metrics, "checked_effect")
        checked = checked[checked.value.abs() >= self.rounding]
        rows = pd.concat([checked, select(self.metrics, "effect")]).drop_duplicates(site)
        is_exact = rows.series != "attribution"
        is_clear = (rows.low * rows.high > 0) & (~is_exact | (rows.value.abs() >= self.rounding))
        is_clear &= rows.value.abs() > _NEGLIGIBLE * rows.value.abs().max()
        rows = rows.assign(is_exact=is_exact, is_clear=is_clear)
        if self.has_shares:
            names = ("checked_share", "share_of_gap")
            shares = pd.concat([select(self.metrics, name) for name in names])
            shares = shares[[*site, "series", "low", "high"]]
            rows = rows.drop(columns=["low", "high"]).merge(shares, "left", [*site, "series"])
            rows["value"] /= one(self.metrics, "gap").value
        return rows.sort_values("value", key=abs, ascending=False, kind="stable")

    def site_name(self, row: Any) -> str:
        if "position" not in row:
            return site_name(row)
        return f"{site_name(row)} at token {row.position} {self.tokens[row.position].strip()}"


def judges_whole_answers(run: StoredRun) -> bool:
    """Runs of 0.4 judged a rule by one token, and pooled all its places."""
    return "has_shares" in run.info


def pooled(run: StoredRun) -> pd.DataFrame:
    """The rows that belong to no one place."""
    return run.metrics[run.metrics.place.isna()] if "place" in run.metrics else run.metrics


def circuits_of(run: StoredRun) -> list[Circuit]:
    info = run.info
    if "places" not in info:
        was_firm = info["verdict"] != NO and is_firm(one(run.metrics, "gap"))
        return [Circuit(run, run.metrics, info.get("has_shares", was_firm), info["tokens"])]
    circuits: list[Circuit] = []
    for place in info["places"]:
        metrics = run.metrics[run.metrics.place == place["place"]]
        suffix = f"-{place['place']}" if circuits else ""
        circuits.append(
            Circuit(run, metrics, place["has_shares"], place["tokens"], place["name"], suffix)
        )
    return circuits


def site_name(row: Any) -> str:
    """Head 9.1 is the head of index 1 in block 9."""
    index = "" if pd.isna(row["index"]) else f".{row['index']}"
    return f"{NAMES[row.component]} {row.block}{index}"


def conditions_of(row: Any) -> dict[str, Any]:
    """Those that select this row's site."""
    return row.filter(_SITE).dropna().to_dict()
