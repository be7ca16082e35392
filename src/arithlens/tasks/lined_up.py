"""Prompts with their true answers, as tokens that line up from row to row.

Every answer starts at one position, so a position means the same in each row. With 12 + 34 = 46 in
a token for each character but the spaces, `start` is 6, and `predicted` is 5, 6 and 7: the tokens
after which the model should write 4, then 6, and then no digit.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from arithlens.datasets.pairs import Pair, Side
from arithlens.engine.tree import Indices, shared_length
from arithlens.errors import ArithlensError
from arithlens.models.tokens import Tokens, encode, token_texts
from arithlens.tasks.task import Task

ABSENT = -1
"""Stands in an array for a token past the end of an answer."""

# A prompt's end is all that bears on how its answer is split.
_TAIL_CHARACTERS = 24
_SAMPLED_ANSWERS = 200


class LinedUp:
    """The prompts of a task in one format that have the commonest length. Each is a *row*."""

    def __init__(self, task: Task, extremes: Iterable[int] = ()):
        """`extremes` are answers that may be asked about, beside the true ones."""
        self._speller = _Speller(task, extremes)
        answers = [problem.answer for problem in task.problems]
        texts = [prompt.text + self._speller.text(prompt.problem.answer) for prompt in task.prompts]
        rows = encode(task.source.tokenizer, texts, task.chat)
        spellings = self._speller.tokens(answers)
        starts = [_answer_start(row, spelt) for row, spelt in zip(rows, spellings, strict=True)]

        self.start: int = Counter(starts).most_common(1)[0][0]
        """The position of every answer's first token."""
        if not self.start:
            raise ArithlensError(
                f"This tokenizer does not split an answer from {task.prompts[0].text[-40:]!r} in "
                "one way for all problems. Use another --template."
            )
        self.kept = np.flatnonzero(np.array(starts) == self.start)
        """For each row, its number in the task that was given."""
        self.task = task.take(self.kept)
        self._rows = [rows[number] for number in self.kept]

        with_answers = padded(self._rows, max(map(len, self._rows)))
        self.answers = with_answers[:, self.start :]
        """[row, answer token], filled up with ABSENT."""
        self.tokens = with_answers.clip(min=0)
        """[row, position]: each prompt and its answer, filled up with a token that can be run."""
        self.text_of = token_texts(task.source.tokenizer)

    @property
    def predicted(self) -> range:
        """The positions that predict each token of an answer, and the one that follows it."""
        return range(self.start - 1, self.tokens.shape[1])

    def pairs(self, bases: Indices, sources: Indices, targets: NDArray[np.int64]) -> list[Pair]:
        """Pairs of rows, each with its [pair, answer token] target."""
        pairs = []
        for base, source, target in zip(bases, sources, targets.tolist(), strict=True):
            whole_answer = tuple(token for token in target if token != ABSENT)
            pairs.append(Pair(self._sides[base], self._sides[source], target=whole_answer))
        return pairs

    def targets_of(self, pairs: Sequence[Pair]) -> NDArray[np.int64]:
        """[pair, answer token], filled up with ABSENT."""
        return padded([pair.target for pair in pairs], self.answers.shape[1])

    def spelt(self, values: NDArray) -> NDArray[np.int64]:
        """[value, answer token]: the tokens of any numbers, as if they were true answers.

        One that needs more tokens than the longest true answer is ABSENT throughout.
        """
        width = self.answers.shape[1]
        distinct, index_of_value = np.unique(values, return_inverse=True)
        spellings = self._speller.tokens(distinct.tolist())
        fitting = [tokens if len(tokens) <= width else () for tokens in spellings]
        return padded(fitting, width)[index_of_value]

    def are_written(self, top_tokens: NDArray, answers: NDArray) -> NDArray[np.bool_]:
        """Whether greedy decoding writes these [row, token] answers, and no further digit.

        `top_tokens` is [row, token + 1]: the model's choices at the `predicted` positions, when it
        is fed those answers. If each choice is the token that was fed, decoding would write them.
        """
        is_absent = answers == ABSENT
        is_chosen = (top_tokens[:, :-1] == answers) | is_absent
        lengths = (~is_absent).sum(1)
        following = top_tokens[np.arange(len(top_tokens)), lengths].tolist()
        goes_on = np.array([self.text_of(token)[:1].isdigit() for token in following], bool)
        return is_chosen.all(1) & ~goes_on

    def shapes(self) -> NDArray[np.str_]:
        """[row, answer token]: each token's text with # for its digits, such as " -#".

        Two answers of one shape have a sign or a digit at the same positions. ABSENT gives "".
        """
        distinct, index_of_token = np.unique(self.answers, return_inverse=True)
        texts = ["" if token == ABSENT else self.text_of(token) for token in distinct.tolist()]
        return np.array([re.sub(r"\d", "#", text) for text in texts])[index_of_token]

    @cached_property
    def _sides(self) -> list[Side]:
        return [
            Side(tokens[: self.start], tokens[self.start :], prompt.text, row=row)
            for row, (tokens, prompt) in enumerate(zip(self._rows, self.task.prompts, strict=True))
        ]


def base_rows(pairs: Sequence[Pair]) -> Indices:
    return np.array([pair.base.row for pair in pairs], np.int64)


def source_rows(pairs: Sequence[Pair]) -> Indices:
    return np.array([pair.source.row for pair in pairs], np.int64)


def first_changes(pairs: Sequence[Pair]) -> Indices:
    """For each pair, the first token of its target that is not the base's own."""
    return np.array([shared_length(pair.target, pair.base.answer_tokens) for pair in pairs])


def padded(rows: Sequence[Tokens], width: int) -> NDArray[np.int64]:
    """[row, width], filled up with ABSENT."""
    filled = [tokens + (ABSENT,) * (width - len(tokens)) for tokens in rows]
    return np.array(filled, np.int64).reshape(len(rows), width)


def _answer_start(row: Tokens, answer: Tokens) -> int:
    """Where `answer` starts in `row`, or 0 if the row does not end with it."""
    if answer and row[-len(answer) :] == answer:
        return len(row) - len(answer)
    return 0


class _Speller:
    """Tokenises answers as they follow a task's prompts, each only once."""

    def __init__(self, task: Task, extremes: Iterable[int]):
        self._task = task
        self._tokens: dict[int, Tokens] = {}
        answers = [problem.answer for problem in task.problems[:_SAMPLED_ANSWERS]]
        samples = self._after_tail(sorted({*answers, *extremes}))
        shared = min(shared_length(samples[0], sample) for sample in samples)
        self._stem = samples[0][:shared]
        """The tokens before every answer."""

    def text(self, value: int) -> str:
        # A model may close its box with a longer token, such as "}.".
        return self._task.answer_text(self._task.prompts[0], value).removesuffix("}")

    def tokens(self, values: Sequence[int]) -> list[Tokens]:
        """Empty for an answer that merges with the prompt's end, where the others do not."""
        new = list(set(values) - self._tokens.keys())
        for value, row in zip(new, self._after_tail(new), strict=True):
            follows_stem = row[: len(self._stem)] == self._stem
            self._tokens[value] = row[len(self._stem) :] if follows_stem else ()
        return [self._tokens[value] for value in values]

    def _after_tail(self, values: Iterable[int]) -> list[Tokens]:
        tail = self._task.prompts[0].text[-_TAIL_CHARACTERS:]
        texts = [tail + self.text(value) for value in values]
        return encode(self._task.source.tokenizer, texts, chat=True)
