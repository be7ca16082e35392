"""Scoring answers under a rule: whole, and digit by digit."""

from collections.abc import Iterator, Sequence

import numpy as np

from arithlens.datasets.formats import prediction
from arithlens.datasets.problems import Problem
from arithlens.datasets.training_task import TrainingTask
from arithlens.engine.answer_loss import Example
from arithlens.engine.engine import Engine
from arithlens.engine.rows import Decoding, Row
from arithlens.engine.tree import shared_length
from arithlens.files import Record
from arithlens.models.source import ModelSource
from arithlens.models.tokens import token_texts
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metrics
from arithlens.training.examples import make_examples, room_for_answers
from arithlens.training.scoring import Scorer


class RuleScorer(Scorer):
    def __init__(
        self,
        source: ModelSource,
        task: TrainingTask,
        problems: Sequence[Problem],
        by_position: bool = True,
    ):
        examples = make_examples(source.tokenizer, task.format, problems)
        super().__init__(source, problems, examples, room_for_answers(examples), task.format.stop)
        self._format, self._layout, self._scores_positions = task.format, task.layout, by_position
        self._token_text = token_texts(source.tokenizer)

    def _graded(self, problem: Problem, output: str, cut_off: bool) -> Record:
        return prediction(self._format, problem, output, cut_off)

    def _further_metrics(
        self, engine: Engine, written: list[list[int]], predictions: list[Record]
    ) -> Metrics:
        if not self._scores_positions:
            return
        hits = {
            "free": [self._layout.hits(row["expected"], row["parsed"]) for row in predictions],
            "teacher_forced": list(self._forced_hits(engine, written)),
        }
        for name, table in hits.items():
            for position, column in zip(self._layout.positions, np.array(table).T, strict=True):
                share = proportion(column, self.pairs)
                yield share.named("position_accuracy", position=position, decoding=name)

    def _forced_hits(self, engine: Engine, free: list[list[int]]) -> Iterator[list[bool]]:
        """By position, whether the top token is right given the true answer so far."""
        guesses, wanted = [], []
        for example, tokens in zip(self.examples, free, strict=True):
            # Up to its first mistake, free decoding was already given the true answer.
            steps = len(example.answer) - 1
            known = min(shared_length(tokens, example.answer) + 1, len(tokens), steps)
            guesses.append(tokens[:known])
            wanted += [
                (guesses[-1], Row(example.prompt + example.answer[:step]))
                for step in range(known, steps)
            ]
        if wanted:
            found = engine.run([row for _, row in wanted], Decoding(1)).continuations
            for (guess, _), token in zip(wanted, found, strict=True):
                guess += token
        return map(self._by_position, self.examples, guesses)

    def _by_position(self, example: Example, guesses: list[int]) -> list[bool]:
        sign, digits = True, list[bool]()
        for true, guess in zip(example.answer, guesses, strict=False):
            if not digits:
                sign &= ("-" in self._token_text(true)) == ("-" in self._token_text(guess))
            digits += [true == guess] * sum(map(str.isdigit, self._token_text(true)))
        return [sign] * self._layout.signed + (digits[::-1] if self._format.reversed else digits)
