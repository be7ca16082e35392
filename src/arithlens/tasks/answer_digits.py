"""The tokens at which a model works on an answer's digits: the true ones, or those it wrote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedTokenizerBase

from arithlens.engine.rows import Row
from arithlens.engine.text import Continuation
from arithlens.errors import ArithlensError
from arithlens.models.tokens import Tokens, encode, token_texts
from arithlens.tasks.task import Task


def teacher_forced(task: Task, characters: Sequence[Sequence[int]]) -> list[Row]:
    """Rows with the true answer, read at each prompt's `characters`, then before each digit."""
    texts = []
    wanted = []
    for prompt, in_prompt in zip(task.prompts, characters, strict=True):
        answer = task.true_answer(prompt)
        in_answer = [len(prompt.text) + at for at, letter in enumerate(answer) if letter.isdigit()]
        texts.append(prompt.text + answer)
        wanted.append([*in_prompt, *in_answer])

    tokenizer = task.source.tokenizer
    count = len(characters[0])
    rows = []
    located = _tokens_holding(tokenizer, texts, wanted)
    for tokens, positions in zip(encode(tokenizer, texts), located, strict=True):
        before_digits = [position - 1 for position in positions[count:]]
        rows.append(_row(tokens, (*positions[:count], *before_digits)))
    return rows


@dataclass(frozen=True)
class Written:
    """[row, digit] arrays, in the order of writing."""

    positions: list[str]
    truth: NDArray[np.int64]
    emitted: NDArray[np.int64]
    """-1 where the model's answer had already ended."""
    confidence: NDArray[np.float64]
    """The probability of the token that carried the digit."""


def as_written(
    task: Task, continuations: Sequence[Continuation], positions: list[str]
) -> tuple[list[Row], Written]:
    """Rows with the model's own answer, read before the digit that it wrote at each position."""
    emitted = np.full((len(task), len(positions)), -1)
    confidence = np.zeros(emitted.shape)
    text_of = token_texts(task.source.tokenizer)
    rows = []
    truth = []
    for row, (prompt, written) in enumerate(zip(task.prompts, continuations, strict=True)):
        # A digit that was never written is read at the prompt's end.
        read_at = [len(prompt.tokens) - 1] * len(positions)
        digits = written_digits(written.tokens, text_of)[: len(positions)]
        for place, (token_index, digit) in enumerate(digits):
            emitted[row, place] = digit
            confidence[row, place] = written.confidences[token_index]
            read_at[place] += token_index
        rows.append(_row((*prompt.tokens, *written.tokens), tuple(read_at)))
        truth.append([int(letter) for letter in task.true_answer(prompt) if letter.isdigit()])
    return rows, Written(positions, np.array(truth), emitted, confidence)


def _row(tokens: Tokens, positions: tuple[int, ...]) -> Row:
    return Row(tokens[: max(positions) + 1], positions)


def _tokens_holding(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], characters: Sequence[Sequence[int]]
) -> list[list[int]]:
    """For each text, the position of the token that holds each of its `characters`."""
    if not tokenizer.is_fast:
        raise ArithlensError("This tokenizer gives no character offsets. Use its fast version.")
    encoded: Any = tokenizer(list(texts), verbose=False)
    positions = []
    for row, of_text in enumerate(characters):
        positions.append([encoded.char_to_token(row, character) for character in of_text])
    return positions


def written_digits(
    continuation: Sequence[int], text_of: Callable[[int], str]
) -> list[tuple[int, int]]:
    """(token index, digit) for each digit of the number that a continuation starts with."""
    digits: list[tuple[int, int]] = []
    for index, token in enumerate(continuation):
        for character in text_of(token):
            if character in "0123456789":
                digits.append((index, int(character)))
            elif character not in (" ," if digits else " -"):
                return digits
    return digits
