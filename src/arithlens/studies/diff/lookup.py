"""Reading a run of `probe diff`."""

from typing import Any

import pandas as pd

from arithlens.probes.series import MAJORITY
from arithlens.report.summary import one, select
from arithlens.runs.stored import StoredRun
from arithlens.sites import ATTN, EMBED, MLP, UNEMBED
from arithlens.studies.common.task_settings import SIGN
from arithlens.studies.diff.names import BASE, TUNED
from arithlens.studies.diff.verdicts import Reading, what_training_did

SHARES = {
    "graft_share": "Grafting its weights",
    "revert_share": "Reverting its weights",
    "activation_share": "Copying its output",
}
_COMPONENTS = {EMBED: "the embedding", UNEMBED: "the unembedding", ATTN: "attention", MLP: "MLP"}


def names_of(run: StoredRun) -> dict[str, str]:
    tuned, base = run.models
    return {BASE: base["name"], TUNED: tuned["name"]}


def main_row(run: StoredRun, metric: str, **conditions: Any) -> Any:
    """A figure for the way of asking, and the case, on which parts were grafted."""
    main = {"asked": run.info["asked"], "case": run.info["case"]}
    return one(run.metrics, metric, **(main | conditions))


def readout_name(run: StoredRun) -> str:
    if run.info["kind"] == SIGN:
        return "the log odds of a minus"
    return "the log-probability of the right answer"


def part_name(row: Any) -> str:
    name = _COMPONENTS[row.component]
    return name if pd.isna(row.block) else f"{name} {row.block}"


def of_part(run: StoredRun, metric: str, row: Any) -> Any:
    """The figure of `metric` for the part that `row` is about."""
    block = {} if pd.isna(row.block) else {"block": row.block}
    return one(run.metrics, metric, component=row.component, **block)


def variables_of(run: StoredRun) -> list[str]:
    gains = select(run.metrics, "best_probe_gain")
    return list(gains.variable) if len(gains) else []


def best_probe(run: StoredRun, variable: str, series: str) -> Any:
    return one(run.metrics, "best_probe_accuracy", variable=variable, series=series)


def verdict_on(run: StoredRun, variable: str) -> str:
    def reading(series: str) -> Reading:
        return Reading(
            best_probe(run, variable, series),
            best_probe(run, variable, MAJORITY),
            one(run.metrics, "probe_advantage", variable=variable, series=series),
        )

    gain = one(run.metrics, "best_probe_gain", variable=variable)
    return what_training_did(reading(BASE), reading(TUNED), gain)
