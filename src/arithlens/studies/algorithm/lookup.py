"""Finding a step's scores in a run, and naming where they were taken."""

from dataclasses import dataclass
from typing import Any

from arithlens.files import Record
from arithlens.report.summary import one, select, visible
from arithlens.runs.stored import StoredRun
from arithlens.studies.algorithm.verdicts import FIRST_TOKEN, LEARNED, WHOLE_ANSWER

SERIES = {
    "learned": "Learnt subspace",
    "random": "Random subspace",
    "arbitrary": "Relabelled values",
    "random_weights": "Random weights",
    "whole": "Whole vector",
}


@dataclass(frozen=True)
class Criterion:
    """What a run's verdicts rest on, and the words for it."""

    is_whole_answer: bool
    metric: str
    """The score on which a step's use was judged."""
    score_name: str
    verdict_name: str
    holds: str
    """What the model does with a step that passes as held."""


_CRITERIA = {
    "whole_answer": Criterion(True, WHOLE_ANSWER, "Interchange accuracy", "Used", "holds"),
    "first_token": Criterion(
        False,
        FIRST_TOKEN,
        "First-token accuracy",
        "First token follows",
        "holds the lowest digit of",
    ),
}


def criterion_of(run: StoredRun) -> Criterion:
    """Whole answers, unless `runs/migrations.py` marks the run as judged on first tokens."""
    return _CRITERIA[run.info.get("judged_on", "whole_answer")]


def algorithms_of(run: StoredRun) -> list[Record]:
    """Each algorithm's `name`, its `steps`, the `formula` of its answer and what that `reads`."""
    algorithms = []
    for algorithm in run.info["algorithms"]:
        steps = [step for step in run.info["steps"] if step["algorithm"] == algorithm["name"]]
        algorithms.append(algorithm | {"steps": steps})
    return algorithms


def name_in_formulas(step: Record) -> str:
    """The step's name as its algorithm's formulas have it, without the algorithm's own."""
    return step["name"].rpartition(": ")[2]


def distinct(steps: list[Record]) -> list[Record]:
    """The steps, less those that are an earlier one under another name."""
    return [step for step in steps if not step["same_as"]]


def with_verdict(steps: list[Record], test: str, verdict: str) -> list[Record]:
    """The steps that got `verdict` in `test`, which is held, needed or used."""
    return [step for step in steps if step[test]["verdict"] == verdict]


def tested_steps(run: StoredRun) -> list[Record]:
    """The distinct steps for which a subspace was learnt."""
    steps = distinct(run.info["steps"])
    return [step for step in steps if interchange_row(run, step["name"]) is not None]


def interchange_row(run: StoredRun, name: str, series: str = LEARNED) -> Any:
    """The row of the score on which the step was judged, or None if it was not tested."""
    return one(run.metrics, criterion_of(run).metric, variable=name, series=series)


def first_token_row(run: StoredRun, name: str, series: str = LEARNED) -> Any:
    """The row that says how often the first changed token of the answer follows the step."""
    return one(run.metrics, FIRST_TOKEN, variable=name, series=series)


def probe_row(run: StoredRun, name: str) -> Any:
    """The row of the best probe for the step's lowest digit, or None if it has none."""
    rows = select(run.metrics, "best_probe_accuracy", variable=name, series="probe")
    return rows.iloc[0] if len(rows) else None


def subspace_ranks(run: StoredRun, name: str) -> dict[int, int]:
    """How many directions the step's subspace has at each position."""
    rows = select(run.metrics, "subspace_rank", variable=name)
    return {int(row.position): int(row.value) for row in rows.itertuples()}


def token_name(run: StoredRun, position: int) -> str:
    label = run.info["tokens"][int(position)]
    return label if label.startswith("answer ") else visible(label)


def site_name(run: StoredRun, row: Any) -> str:
    return f"layer {row.layer}, at {token_name(run, row.position)}"
