"""Prompts with their true answers, as tokens that line up from row to row."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from arithlens.engine.tree import shared_length
from arithlens.errors import ArithlensError
from arithlens.models.tokens import Tokens, encode, token_texts
from arithlens.tasks.task import Task

ABSENT = -1
# A prompt's end is all that bears on how its answer is split.
_TAIL = 24


class LinedUp:
    """Of a task in one format, the prompts that have the commonest number of tokens."""

    def __init__(self, task: Task, extremes: Iterable[int]):
        """`extremes` are answers that may be asked about, beside the true ones."""
        tokenizer, self._whole = task.source.tokenizer, task
        answers = [problem.answer for problem in task.problems]
        samples = self._after_tail(sorted({*answers[:200], *extremes}))
        self._stem = samples[0][: min(shared_length(samples[0], each) for each in samples)]
        self._spelt: dict[int, Tokens] = {}
        self._spell(answers)
        texts = [p.text + self._answer_text(p.problem.answer) for p in task.prompts]
        rows, ends = encode(tokenizer, texts, task.chat), [self._spelt[value] for value in answers]
        starts = [
            len(row) - len(end) if end and row[-len(end) :] == end else 0
            for row, end in zip(rows, ends, strict=True)
        ]
        self.start: int = Counter(starts).most_common(1)[0][0]
        """The index of every answer's first token."""
        if not self.start:
            raise ArithlensError(
                f"This tokenizer does not split an answer from {task.prompts[0].text[-40:]!r} in "
                "one way for all problems. Use another --template."
            )
        self.kept = np.flatnonzero(np.array(starts) == self.start)
        self.task = task.take(self.kept)
        padded = _padded([rows[row] for row in self.kept])
        self.answers = padded[:, self.start :]
        """[row, answer token], filled up with ABSENT."""
        self.tokens = padded.clip(min=0)
        self.text_of = token_texts(tokenizer)

    def spelt(self, values: NDArray) -> NDArray[np.int64]:
        """Any answers as `answers` would have them, filled up to that width.

        One that is longer is ABSENT throughout.
        """
        distinct, places = np.unique(values, return_inverse=True)
        self._spell(distinct.tolist())
        width = self.answers.shape[1]
        spellings = [self._spelt[value] for value in distinct]
        fitting = [tokens if len(tokens) <= width else () for tokens in spellings]
        return _padded([(0,) * width, *fitting])[1:][places]

    def are_written(self, top_tokens: NDArray, answers: NDArray) -> NDArray[np.bool_]:
        """Whether greedy decoding writes these [row, token] answers, and no further digit.

        `top_tokens` is [row, token]: the model's choices from the prompt's end, as each is fed.
        """
        is_absent = answers == ABSENT
        following = top_tokens[np.arange(len(top_tokens)), (~is_absent).sum(1)].tolist()
        goes_on = np.array([self.text_of(token)[:1].isdigit() for token in following], bool)
        return ((top_tokens[:, :-1] == answers) | is_absent).all(1) & ~goes_on

    def shapes(self) -> NDArray[np.str_]:
        """[row, answer token]: each token's text with # for its digits; empty if it is absent."""
        distinct, places = np.unique(self.answers, return_inverse=True)
        texts = ["" if token == ABSENT else self.text_of(token) for token in distinct.tolist()]
        return np.array([re.sub(r"\d", "#", text) for text in texts])[places]

    def _answer_text(self, value: int) -> str:
        # A model may close its box with a longer token, such as "}.".
        return self._whole.answer_text(self._whole.prompts[0], value).removesuffix("}")

    def _after_tail(self, values: Iterable[int]) -> list[Tokens]:
        tail = self._whole.prompts[0].text[-_TAIL:]
        texts = [tail + self._answer_text(value) for value in values]
        return encode(self._whole.source.tokenizer, texts, chat=True)

    def _spell(self, values: Iterable[int]) -> None:
        new, shared = list(set(values) - self._spelt.keys()), len(self._stem)
        for value, ids in zip(new, self._after_tail(new), strict=True):
            self._spelt[value] = ids[shared:] if ids[:shared] == self._stem else ()


def _padded(rows: list[Tokens]) -> NDArray[np.int64]:
    return np.array(list(zip_longest(*rows, fillvalue=ABSENT))).T.copy()
