"""From TASK to the prompts that both models are given, and to each one's readout.

The readout is the log-probability of the whole right answer. For sign, it is the log odds of a
minus, and the gain is taken on the problems that need one.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithlens.causal.grafts import ScoredRow
from arithlens.datasets.pairs import Pair, Side
from arithlens.datasets.subtraction import A_SMALLER
from arithlens.engine.readouts import LogProbability
from arithlens.engine.rows import Row
from arithlens.engine.text import require_fit
from arithlens.engine.tree import shared_length
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.source import ModelSource
from arithlens.models.tokens import Tokens, encode
from arithlens.studies.common.subtraction.sign_token import at_the_sign
from arithlens.studies.common.whole_answers import answer_sides, room_for_answers
from arithlens.tasks.task import Task

ALL = "all"


@dataclass(frozen=True)
class Answers:
    """What one model makes of each question."""

    readouts: NDArray[np.float64]
    is_right: NDArray[np.bool_]
    lines: list[Record]
    """For predictions.jsonl."""


class Questions(ABC):
    main_case = ALL
    """The case on which the gain is taken."""

    def __init__(self, rows: list[ScoredRow], groups: NDArray, texts: list[str]):
        self.rows = rows
        self.groups = groups
        self.texts = texts
        self.cases = np.full(len(rows), ALL)

    @property
    def is_main(self) -> NDArray[np.bool_]:
        return self.cases == self.main_case

    @property
    def main_rows(self) -> list[ScoredRow]:
        return [row for row, is_main in zip(self.rows, self.is_main, strict=True) if is_main]

    @abstractmethod
    def answers(self, model: LanguageModel, what: str) -> Answers:
        """`what` names the progress bar."""


class RuleQuestions(Questions):
    def __init__(self, task: Task):
        self.task = task
        task.require_fit(room_for_answers(task))
        # A model may close its box with a longer token, such as "}.".
        answers = [task.true_answer(prompt).removesuffix("}") for prompt in task.prompts]
        texts = [prompt.text for prompt in task.prompts]
        super().__init__(_with_answers(task.source, texts, answers, task.chat), task.groups, texts)

    def answers(self, model: LanguageModel, what: str) -> Answers:
        room = room_for_answers(self.task)
        observed = observe(model, self.task.rows(), what, capture=False, max_new_tokens=room)
        lines = self.task.predictions(observed.continuations)
        return Answers(_readouts(model, self.rows), _are_correct(lines), lines)


class SignQuestions(Questions):
    main_case = A_SMALLER

    def __init__(self, task: Task):
        self.task = at_the_sign(task)
        self.task.require_fit(room_for_answers(task))
        forks = zip(self.task.tokens, self.task.readouts, strict=True)
        rows = [ScoredRow(tokens, (readout,)) for tokens, readout in forks]
        super().__init__(rows, task.groups, [prompt.text for prompt in task.prompts])
        self.cases = task.cases

    def answers(self, model: LanguageModel, what: str) -> Answers:
        rows = self.task.rows(read_out=True)
        room = room_for_answers(self.task)
        written = observe(model, rows, what, capture=False, max_new_tokens=room).continuations
        lines = self.task.predictions(written)
        readouts = np.array([continuation.readout for continuation in written])
        return Answers(readouts, _are_correct(lines), lines)


class TableQuestions(Questions):
    """Both prompts of every pair, each with its own answer."""

    def __init__(self, pairs: Sequence[Pair], source: ModelSource):
        group_of: dict[Side, str] = {}
        origins = []
        for pair in pairs:
            for side in (pair.base, pair.source):
                if side not in group_of:
                    group_of[side] = pair.group
                    origins.append(pair.origin)
        texts = [side.text for side in group_of]
        answers = [str(side.answer) for side in group_of]
        rows = _with_answers(source, texts, answers, chat=False, origins=origins)
        names = [f"A prompt with its answer in {origin}" for origin in origins]
        require_fit(source.config, [row.tokens for row in rows], 2, names)

        prompts = encode(source.tokenizer, texts)
        self._sides = [
            replace(side, tokens=tokens) for side, tokens in zip(group_of, prompts, strict=True)
        ]
        super().__init__(rows, _numbered(list(group_of.values())), texts)

    def answers(self, model: LanguageModel, what: str) -> Answers:
        written, is_right = answer_sides(model, self._sides)
        lines = list(map(_line, self._sides, [new.text for new in written], is_right))
        return Answers(_readouts(model, self.rows), np.array(is_right), lines)


class NextTokenQuestions(Questions):
    """The bases of pairs whose answer is any one of several tokens, as greater-than's is."""

    def __init__(self, pairs: Sequence[Pair]):
        self._pairs = pairs
        rows = [ScoredRow(pair.base.tokens, (LogProbability(pair.next_tokens),)) for pair in pairs]
        groups = _numbered([pair.group for pair in pairs])
        super().__init__(rows, groups, [pair.base.text for pair in pairs])

    def answers(self, model: LanguageModel, what: str) -> Answers:
        rows = [Row(row.tokens, readout=row.readouts[0]) for row in self.rows]
        written = observe(model, rows, what, capture=False, max_new_tokens=1).continuations
        lines = [
            _line(pair.base, new.text, new.tokens[0] in pair.next_tokens)
            for pair, new in zip(self._pairs, written, strict=True)
        ]
        return Answers(np.array([new.readout for new in written]), _are_correct(lines), lines)


def _with_answers(
    source: ModelSource,
    texts: Sequence[str],
    answers: Sequence[str],
    chat: bool,
    origins: Sequence[str] = (),
) -> list[ScoredRow]:
    """Each is scored on every token from the first that its prompt alone does not have."""
    prompts = encode(source.tokenizer, texts, chat)
    answered = encode(source.tokenizer, list(map(str.__add__, texts, answers)), chat)
    rows = []
    for number, (prompt, whole) in enumerate(zip(prompts, answered, strict=True)):
        start = shared_length(prompt, whole)
        if start in (0, len(whole)):
            where = f"In {origins[number]}, the" if origins else "The"
            raise ArithlensError(
                f"{where} answer {answers[number][:40]!r} has no token of its own after "
                f"{texts[number][-40:]!r}. Lengthen the prompt, or start the answer with a space."
            )
        rows.append(_scored_from(whole, start))
    return rows


def _scored_from(tokens: Tokens, start: int) -> ScoredRow:
    readouts = tuple(LogProbability(frozenset({token})) for token in tokens[start:])
    return ScoredRow(tokens[:-1], readouts)


def _readouts(model: LanguageModel, rows: Sequence[ScoredRow]) -> NDArray[np.float64]:
    """Each row's score in one model as it is. The engine runs every shared token once."""
    prefixes = []
    row_of_prefix = []
    for number, row in enumerate(rows):
        first_length = len(row.tokens) - len(row.readouts) + 1
        for length, readout in enumerate(row.readouts, start=first_length):
            prefixes.append(Row(row.tokens[:length], readout=readout))
            row_of_prefix.append(number)
    written = observe(model, prefixes, capture=False, max_new_tokens=1).continuations
    return np.bincount(row_of_prefix, [new.readout for new in written]).astype(np.float64)


def _line(side: Side, output: str, is_right: bool) -> Record:
    outcome = "correct" if is_right else "wrong"
    return {"prompt": side.text, "expected": side.answer, "output": output, "outcome": outcome}


def _are_correct(lines: Sequence[Record]) -> NDArray[np.bool_]:
    return np.array([line["outcome"] == "correct" for line in lines])


def _numbered(groups: Sequence[str]) -> NDArray[np.intp]:
    numbers, _ = pd.factorize(np.array(groups, object))
    return numbers
