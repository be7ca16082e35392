"""How the sign that the model writes lines up with the one that the probe reads."""

from typing import Any

import pandas as pd

from arithlens.answers.outcomes import SIGN_RIGHT
from arithlens.datasets.subtraction import A_SMALLER
from arithlens.files import Record
from arithlens.probes.series import PROBE
from arithlens.probes.sweep import Sweep
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.subtraction.answers import answer_metrics
from arithlens.tasks.task import Task


def said_and_held(task: Task, predictions: list[Record], found: Sweep) -> Metrics:
    """The model's own scores, then their joint table with the last layer's probe."""
    answers = pd.DataFrame(predictions, columns=["case", "outcome"]).assign(pair=task.groups)
    scores = found.scores[PROBE]
    yield from under(answer_metrics(answers), series="model")
    yield from under(joint_metrics(answers, scores[-1] > 0), series=PROBE, layer=len(scores) - 1)


def joint_metrics(answers: pd.DataFrame, probe_negative: Any) -> Metrics:
    """The joint table of the held-out probe's verdict and the sign that the model wrote."""
    negative = answers.case == A_SMALLER
    table = answers.assign(
        probe_negative=probe_negative,
        probe=(negative == probe_negative).map({True: "right", False: "wrong"}),
        output=answers.outcome.isin(SIGN_RIGHT)
        .map({True: "right", False: "wrong"})
        .mask(answers.outcome == "unparsed", "unparsed"),
    )
    for case, rows in table.groupby("case"):
        for probe in ("right", "wrong"):
            for output in ("right", "wrong", "unparsed"):
                share = proportion((rows.probe == probe) & (rows["output"] == output), rows.pair)
                yield share.named("joint", case=case, probe=probe, output=output)
    unsaid = table[negative & (table["output"] == "wrong")]
    yield proportion(unsaid.probe_negative, unsaid.pair).named("unsaid_minus_decoded")
    positive = table[~negative]
    yield proportion(positive.probe_negative, positive.pair).named("false_positive_rate")
