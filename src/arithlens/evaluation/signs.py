"""What the model says about the sign, and how that lines up with the probe."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from arithlens.evaluation.intervals import proportion
from arithlens.evaluation.outcomes import MAGNITUDE_RIGHT, OUTCOMES, SIGN_RIGHT


def answer_metrics(answers: pd.DataFrame, outcomes: bool = True) -> Iterator[dict[str, Any]]:
    """Accuracy with and without the sign, from the columns `case`, `pair` and `outcome`."""
    scored = {
        "answer_accuracy": ("correct",),
        "sign_accuracy": SIGN_RIGHT,
        "magnitude_accuracy": MAGNITUDE_RIGHT,
    }
    for case, rows in [("all", answers), *answers.groupby("case")]:
        for metric, right in scored.items():
            share = proportion(rows.outcome.isin(right), rows.pair)
            yield {"metric": metric, **share, "case": case}
        for outcome in OUTCOMES if outcomes else ():
            share = proportion(rows.outcome == outcome, rows.pair)
            yield {"metric": "outcome_share", **share, "case": case, "outcome": outcome}


def joint_metrics(answers: pd.DataFrame, probe_negative: Any) -> Iterator[dict[str, Any]]:
    """The joint table of the held-out probe's verdict and the sign that the model wrote."""
    negative = answers.case == "a<b"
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
                yield {"metric": "joint", **share, "case": case, "probe": probe, "output": output}
    unsaid = table[negative & (table["output"] == "wrong")]
    yield {"metric": "unsaid_minus_decoded", **proportion(unsaid.probe_negative, unsaid.pair)}
    positive = table[~negative]
    yield {"metric": "false_positive_rate", **proportion(positive.probe_negative, positive.pair)}
