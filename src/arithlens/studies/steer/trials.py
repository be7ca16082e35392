"""Interventions on the sign, and the table of what the model writes under each."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithlens.causal.steering import steer
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.rows import Row
from arithlens.engine.text import Continuation
from arithlens.hooks.interventions import Intervention, add, unchanged
from arithlens.models.loading import LanguageModel
from arithlens.models.tokens import decode
from arithlens.sites import Site
from arithlens.stats.metrics import Conditions
from arithlens.studies.steer.scores import SUM
from arithlens.tasks.prompt import Prompt
from arithlens.tasks.task import Task

Trial = tuple[Conditions, Intervention]


class Trials:
    def __init__(self, model: LanguageModel, task: Task):
        """`task` shows how long an answer can be."""
        self._model = model
        tokenizer = model.tokenizer
        answers = {prompt.format.answer(prompt.problem.answer) for prompt in task.prompts}
        self.new_tokens = 3 + max(len(tokenizer.encode(text)) for text in answers)
        # Where an answer can start with a bare space or brace, its sign shows a token later.
        starts = {token for readout in task.readouts for token in readout.against}
        starts_with_digit = all(re.search(r"\d", decode(tokenizer, [token])) for token in starts)
        self._sign_tokens = 1 if starts_with_digit else 2

    def run(self, what: str, task: Task, trials: list[Trial], whole: bool = False) -> pd.DataFrame:
        """Every prompt under every trial, as the table that `scores` describes.

        Answers are decoded `whole`, or only as far as their sign.
        """
        interventions = [unchanged, *(intervention for _, intervention in trials)]
        new_tokens = self.new_tokens if whole else self._sign_tokens
        plain, *steered = steer(
            self._model, task.rows(read_out=True), interventions, new_tokens, what
        )
        table = [
            (prompt.prediction(written[item]) if whole else {})
            | dict(conditions)
            | {
                "case": SUM if prompt.problem.operator == "+" else prompt.problem.case,
                "margin": written[item].readout,
                "says": _sign_begun(prompt, written[item]),
                "said": _sign_begun(prompt, plain[item]),
                "item": item,
                "pair": str(list(prompt.problem.group)),
            }
            for (conditions, _), written in zip(trials, steered, strict=True)
            for item, prompt in enumerate(task.prompts)
        ]
        frame = pd.DataFrame(table)
        if whole:
            # Gaps would turn the column into floats, which round long answers.
            frame["parsed"] = pd.Series([row["parsed"] for row in table], dtype=object)
        return frame


def along(layer: int, vector: NDArray) -> Intervention:
    """Add a steering vector at the last token. Zero is no change, so its rows are run only once."""
    return add(Site(layer), vector) if vector.any() else unchanged


def bias(amount: float) -> Intervention:
    """Add to the logits of the minus."""
    if not amount:
        return unchanged
    return lambda model, rows: [replace(row, bias=(_minus(row), amount)) for row in rows]


def gate(negative: NDArray[np.bool_]) -> Intervention:
    """Force each row's sign. That overrides the logits, so nothing is read out."""

    def forced(model: LanguageModel, rows: Sequence[Row]) -> list[Row]:
        # A minus could also follow a space or a brace, as the second token.
        vocabulary = model.tokenizer.get_vocab().items()
        minuses = frozenset(token for piece, token in vocabulary if piece.lstrip("Ġ▁ ")[:1] == "-")
        banned = cache(minuses.union)
        return [
            replace(row, readout=None, first_tokens=_minus(row))
            if is_negative
            else replace(row, readout=None, banned=banned(_minus(row)))
            for row, is_negative in zip(rows, negative, strict=True)
        ]

    return forced


def _minus(row: Row) -> frozenset[int]:
    return cast(LogitDifference, row.readout).tokens


def _sign_begun(prompt: Prompt, written: Continuation) -> int:
    first = prompt.start.output(written.text).removeprefix(" ")[:1]
    if first in ("-", "−"):
        return -1
    return 1 if first.isdigit() else 0
