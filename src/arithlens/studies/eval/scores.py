"""The behavioural study's figures, from its answers."""

import pandas as pd

from arithlens.datasets.subtraction import A_LARGER, A_SMALLER
from arithlens.stats.intervals import paired_difference, proportion
from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.subtraction.answers import answer_metrics

_CONDITIONS = ["model", "subset", "form", "shots", "boundary"]
# Conditions that differ from another in one column are asked the same pairs in the same order.
_REFERENCES = {"form": "a+b", "shots": 0, "boundary": "literal"}


def behaviour_metrics(answers: pd.DataFrame) -> Metrics:
    """`answers` also has a `pair` column. Rows with no `template` pool all templates."""
    answers = answers.assign(right=answers.outcome == "correct")
    groups = dict(iter(answers.groupby(_CONDITIONS, sort=False)))
    for key, rows in groups.items():
        condition = dict(zip(_CONDITIONS, key, strict=True))
        found = [
            *answer_metrics(rows),
            proportion(rows.cut_off, rows.pair).named("cut_off_share"),
        ]
        if "boxed" in rows and rows.boxed.notna().all():
            found.append(proportion(rows.boxed, rows.pair).named("boxed_share"))
        for template, some in rows.groupby("template", sort=False):
            found += under(answer_metrics(some, outcomes=False), template=template)
        for column, value in _REFERENCES.items():
            reference = groups.get(tuple((condition | {column: value}).values()))
            if reference is not None and reference is not rows:
                found += under(_differences(rows, reference), compared=column)
        yield from under(found, **condition)


def _differences(rows: pd.DataFrame, reference: pd.DataFrame) -> Metrics:
    for case in ("all", A_SMALLER, A_LARGER):
        kept = ((rows.case == case) | (case == "all")).to_numpy()
        found = paired_difference(rows.right[kept], reference.right[kept], rows.pair[kept])
        yield found.named("difference", case=case)
