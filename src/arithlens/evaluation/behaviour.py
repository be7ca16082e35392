"""The behavioural study's figures, from its answers."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from arithlens.evaluation.intervals import paired_difference, proportion
from arithlens.evaluation.signs import answer_metrics

_CONDITIONS = ["model", "subset", "form", "shots", "boundary"]
# Conditions that differ from another in one column are asked the same pairs in the same order.
_REFERENCES = {"form": "a+b", "shots": 0, "boundary": "literal"}


def behaviour_metrics(answers: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """`answers` also has a `pair` column. Rows with no `template` pool all templates."""
    answers = answers.assign(right=answers.outcome == "correct")
    groups = dict(iter(answers.groupby(_CONDITIONS, sort=False)))
    for key, rows in groups.items():
        condition = dict(zip(_CONDITIONS, key, strict=True))
        found = [
            *answer_metrics(rows),
            {"metric": "cut_off_share", **proportion(rows.cut_off, rows.pair)},
        ]
        if "boxed" in rows and rows.boxed.notna().all():
            found.append({"metric": "boxed_share", **proportion(rows.boxed, rows.pair)})
        for template, some in rows.groupby("template", sort=False):
            found += [row | {"template": template} for row in answer_metrics(some, outcomes=False)]
        for column, value in _REFERENCES.items():
            reference = groups.get(tuple((condition | {column: value}).values()))
            if reference is not None and reference is not rows:
                found += [row | {"compared": column} for row in _differences(rows, reference)]
        yield from (row | condition for row in found)


def _differences(rows: pd.DataFrame, reference: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for case in ("all", "a<b", "a>b"):
        kept = ((rows.case == case) | (case == "all")).to_numpy()
        found = paired_difference(rows.right[kept], reference.right[kept], rows.pair[kept])
        yield {"metric": "difference", **found, "case": case}
