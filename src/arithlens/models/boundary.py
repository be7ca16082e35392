"""Where a prompt's tokens end and its answer's begin, which is not always where the text does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import takewhile

from transformers import PreTrainedTokenizerBase

from arithlens.errors import ArithlensError
from arithlens.models.tokens import Tokens, decode, encode

# Enough answers to meet every token that a number can start with.
_ANSWERS = range(1, 1000)


@dataclass(frozen=True)
class Start:
    """The tokens that decoding starts from."""

    tokens: Tokens
    allowed: frozenset[int] | None = None
    """The only tokens that may come next, if the prompt's end was dropped."""
    dropped: str = ""
    """The end of the prompt, which the continuation writes again."""
    added: str = ""
    """The start of every answer, which `tokens` already hold."""

    def output(self, continuation: str) -> str:
        """The text that follows the prompt."""
        return (self.added + continuation).removeprefix(self.dropped)


@dataclass(frozen=True)
class Fork:
    """The last point that negative and other answers share, and each one's next tokens."""

    start: Start
    negative: frozenset[int]
    other: frozenset[int]


class Boundary:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, chat: bool):
        self._tokenizer, self._chat = tokenizer, chat
        self._text = cache(partial(decode, tokenizer))
        self._special = set(tokenizer.all_special_ids)
        self._extensions: dict[int, frozenset[int]] = {}
        self._branches: dict[object, tuple[int, Tokens, frozenset[int], frozenset[int]]] = {}

    def healed(self, prompt: Tokens) -> Start:
        """Drop the last token, and allow only next tokens that begin with its text."""
        if len(prompt) == 1 or prompt[-1] in self._special:
            return Start(prompt)
        return self._from(prompt, len(prompt) - 1, ())

    def fork(self, text: str, prompt: Tokens, answer: Callable[[int], str]) -> Fork:
        """`answer` writes a value as it follows `text`, whose ids are `prompt`."""
        ending = answer(-1), prompt[-1]
        if ending not in self._branches:
            self._branches[ending] = self._find_branches(text, prompt, answer)
        back, added, negative, other = self._branches[ending]
        return Fork(self._from(prompt, len(prompt) - back, added), negative, other)

    def _find_branches(
        self, text: str, prompt: Tokens, answer: Callable[[int], str]
    ) -> tuple[int, Tokens, frozenset[int], frozenset[int]]:
        negative, other = (
            encode(self._tokenizer, [text + answer(value) for value in values], self._chat)
            for values in ([-value for value in _ANSWERS], [0, *_ANSWERS])
        )
        stem = _common([*negative, *other])
        branches = [frozenset(ids[len(stem)] for ids in side) for side in (negative, other)]
        if not stem or branches[0] & branches[1]:
            raise ArithlensError(
                f"After {text[-40:]!r}, this tokenizer has no one token that decides the answer's "
                "sign. Use another --template; probe tokens shows how it splits."
            )
        kept = len(_common([stem, prompt]))
        return len(prompt) - kept, stem[kept:], branches[0], branches[1]

    def _from(self, prompt: Tokens, kept: int, added: Tokens) -> Start:
        tokens, dropped = prompt[:kept] + added, prompt[kept:]
        allowed = self._extending(dropped[0]) if dropped and not added else None
        return Start(tokens, allowed, self._text(dropped), self._text(added))

    def _extending(self, token: int) -> frozenset[int]:
        # The vocabulary's own spelling keeps the leading spaces and part-characters that decoding
        # a lone token loses.
        if token not in self._extensions:
            piece = self._pieces[token]
            found = (other for other, text in self._pieces.items() if text.startswith(piece))
            self._extensions[token] = frozenset(found) - self._special
        return self._extensions[token]

    @cached_property
    def _pieces(self) -> dict[int, str]:
        return {token: piece for piece, token in self._tokenizer.get_vocab().items()}


def _common(rows: Sequence[Tokens]) -> Tokens:
    return tuple(c[0] for c in takewhile(lambda c: len(set(c)) == 1, zip(*rows, strict=False)))
