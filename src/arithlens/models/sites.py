"""Which tokens carry which parts of an arithmetic text."""

from collections.abc import Callable, Sequence
from typing import Any

from transformers import PreTrainedTokenizerBase

from arithlens.errors import ArithlensError
from arithlens.models.tokens import Tokens, encode


def locate(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], characters: Sequence[Sequence[int]]
) -> tuple[list[Tokens], list[list[int]]]:
    """Each text's tokens, and the index of the token that holds each of its `characters`."""
    if not tokenizer.is_fast:
        raise ArithlensError("This tokenizer gives no character offsets. Use its fast version.")
    encoded: Any = tokenizer(list(texts), verbose=False)
    places = [[encoded.char_to_token(row, c) for c in each] for row, each in enumerate(characters)]
    return encode(tokenizer, texts), places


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
