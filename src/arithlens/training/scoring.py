"""Scoring a live model on problems, by decoding on the engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from arithlens.answers.stopping import StopRule
from arithlens.datasets.problems import group_numbers
from arithlens.engine.answer_loss import Example
from arithlens.engine.engine import Engine
from arithlens.engine.rows import Row
from arithlens.engine.text import decoding_for, is_cut_off, require_fit
from arithlens.files import Record
from arithlens.models.source import ModelSource
from arithlens.models.tokens import decode
from arithlens.progress import Advance, ignore_progress
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metric, Metrics


@dataclass(frozen=True)
class Scores:
    predictions: list[Record]
    metrics: list[Metric]


class Scorer(ABC):
    """A set of problems, tokenised once and scored as often as needed."""

    def __init__(
        self,
        source: ModelSource,
        problems: Sequence[Any],
        examples: list[Example],
        new_tokens: int,
        stop: StopRule,
    ):
        self.problems = problems
        self.examples = examples
        self.new_tokens = new_tokens
        self.pairs = group_numbers(problems)
        self._source = source
        self._stop = stop
        require_fit(source.config, [example.prompt for example in examples], new_tokens)

    def score(self, engine: Engine, advance: Advance = ignore_progress) -> Scores:
        tokenizer = self._source.tokenizer
        rows = [Row(example.prompt, stop=self._stop) for example in self.examples]
        decoding = decoding_for(tokenizer, engine.module.generation_config, self.new_tokens)
        written = engine.run(rows, decoding, advance).continuations
        predictions = []
        for problem, tokens in zip(self.problems, written, strict=True):
            cut_off = is_cut_off(tokens, self._stop, decoding)
            predictions.append(self._graded(problem, decode(tokenizer, tokens), cut_off))
        accuracy = proportion([row["outcome"] == "correct" for row in predictions], self.pairs)
        further = self._further_metrics(engine, written, predictions)
        return Scores(predictions, [accuracy.named("accuracy"), *further])

    @abstractmethod
    def _graded(self, problem: Any, output: str, cut_off: bool) -> Record: ...

    def _further_metrics(
        self, engine: Engine, written: list[list[int]], predictions: list[Record]
    ) -> Metrics:
        return ()
