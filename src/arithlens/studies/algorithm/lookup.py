"""Finding a step's scores in a run, and naming where they were taken."""

from typing import Any

from arithlens.files import Record
from arithlens.report.summary import one, select, visible
from arithlens.runs.stored import StoredRun
from arithlens.studies.algorithm.verdicts import FIRST_TOKEN, WHOLE_ANSWER

SERIES = {
    "learned": "Learnt subspace",
    "random": "Random subspace",
    "arbitrary": "Relabelled values",
    "random_weights": "Random weights",
    "whole": "Whole vector",
}


def judges_whole_answers(run: StoredRun) -> bool:
    """Runs of 0.4 scored only the first changed token, under the whole answer's metric."""
    return "algorithms" in run.info


def algorithms_of(run: StoredRun) -> list[Record]:
    """Each with its `name`, its `steps`, and the `formula` of its answer and what that `reads`."""
    steps = run.info["steps"]
    if not judges_whole_answers(run):
        return [run.info["answer"] | {"name": run.info["algorithm"], "steps": steps}]
    return [
        algorithm | {"steps": [step for step in steps if step["algorithm"] == algorithm["name"]]}
        for algorithm in run.info["algorithms"]
    ]


def own_name(step: Record) -> str:
    """As its algorithm's formulas call it."""
    return step["name"].rpartition(": ")[2]


def distinct(steps: list[Record]) -> list[Record]:
    """Less those that are an earlier step under another name."""
    return [step for step in steps if not step.get("same_as")]


def with_verdict(steps: list[Record], test: str, verdict: str) -> list[Record]:
    return [step for step in steps if step[test]["verdict"] == verdict]


def interchange(run: StoredRun, name: str, series: str = "learned") -> Any:
    """The score on which the run judged the step."""
    return one(run.metrics, WHOLE_ANSWER, variable=name, series=series)


def first_token(run: StoredRun, name: str, series: str = "learned") -> Any:
    metric = FIRST_TOKEN if judges_whole_answers(run) else WHOLE_ANSWER
    return one(run.metrics, metric, variable=name, series=series)


def score_name(run: StoredRun) -> str:
    return "Interchange accuracy" if judges_whole_answers(run) else "First-token accuracy"


def probe(run: StoredRun, name: str) -> Any:
    """That of the step's lowest digit."""
    rows = select(run.metrics, "best_probe_accuracy", variable=name, series="probe")
    return rows.iloc[0] if len(rows) else None


def token_name(run: StoredRun, position: int) -> str:
    label = run.info["tokens"][int(position)]
    return label if label.startswith("answer ") else visible(label)


def site_name(run: StoredRun, row: Any) -> str:
    return f"layer {row.layer}, at {token_name(run, row.position)}"


def subspace_ranks(run: StoredRun, name: str) -> dict[int, int]:
    """The directions of a step's subspace, by position."""
    best = interchange(run, name)
    if not judges_whole_answers(run):
        return {int(best.position): int(best["rank"])}
    rows = select(run.metrics, "subspace_rank", variable=name)
    return {int(row.position): int(row.value) for row in rows.itertuples()}
