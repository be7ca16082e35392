"""Where a prompt's tokens end and its answer's begin, which is not always where the text does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

from transformers import PreTrainedTokenizerBase

from arithlens.errors import ArithlensError
from arithlens.models.tokens import Tokens, decode, encode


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
    """The last point that two kinds of answer share, and the tokens that each goes on with."""

    start: Start
    tokens: frozenset[int]
    against: frozenset[int]


@dataclass(frozen=True)
class _Parting:
    """A fork as seen from the prompt's end, which holds for any prompt that ends alike."""

    dropped: int
    """How many of the prompt's last tokens merge with the answers."""
    added: Tokens
    """What all answers share after the rest of the prompt."""
    tokens: frozenset[int]
    against: frozenset[int]


Answers = range | tuple[int, ...]


class Boundary:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, chat: bool):
        self._tokenizer = tokenizer
        self._chat = chat
        self._text = cache(partial(decode, tokenizer))
        self._special = set(tokenizer.all_special_ids)
        self._extensions: dict[int, frozenset[int]] = {}
        self._partings: dict[object, _Parting] = {}

    def healed(self, prompt: Tokens) -> Start:
        """Drop the last token, and allow only next tokens that begin with its text."""
        if len(prompt) == 1 or prompt[-1] in self._special:
            return Start(prompt)
        return self._start(prompt, dropped=1, added=())

    def fork(
        self,
        text: str,
        prompt: Tokens,
        write: Callable[[int], str],
        answers: Answers,
        against: Answers,
    ) -> Fork:
        """Find the token that decides between `answers` and those `against` them.

        `write` gives an answer as it follows `text`, whose ids are `prompt`.
        """
        key = (write(answers[0]), prompt[-1], answers, against)
        if key not in self._partings:
            self._partings[key] = self._find_parting(text, prompt, write, answers, against)
        parting = self._partings[key]
        start = self._start(prompt, parting.dropped, parting.added)
        return Fork(start, parting.tokens, parting.against)

    def _find_parting(
        self,
        text: str,
        prompt: Tokens,
        write: Callable[[int], str],
        answers: Answers,
        against: Answers,
    ) -> _Parting:
        def encoded(values: Answers) -> list[Tokens]:
            return encode(self._tokenizer, [text + write(value) for value in values], self._chat)

        with_answers = encoded(answers)
        with_others = encoded(against)
        stem = _common_prefix([*with_answers, *with_others])
        next_tokens = _tokens_after(stem, with_answers)
        next_against = _tokens_after(stem, with_others)
        ends_at_stem = stem in with_answers or stem in with_others
        if not stem or ends_at_stem or next_tokens & next_against:
            raise ArithlensError(
                f"After {text[-40:]!r}, this tokenizer has no one token that decides between "
                f"answers such as {answers[0]} and {against[0]}. Use another --template; probe "
                "tokens shows how it splits."
            )
        unchanged = len(_common_prefix([stem, prompt]))
        return _Parting(len(prompt) - unchanged, stem[unchanged:], next_tokens, next_against)

    def _start(self, prompt: Tokens, dropped: int, added: Tokens) -> Start:
        """Start from `prompt` without its last `dropped` tokens, and with `added` after it."""
        cut = len(prompt) - dropped
        allowed = self._extending(prompt[cut]) if dropped and not added else None
        return Start(prompt[:cut] + added, allowed, self._text(prompt[cut:]), self._text(added))

    def _extending(self, token: int) -> frozenset[int]:
        """The ordinary tokens whose text starts with that of `token`."""
        # The vocabulary's own spelling keeps the leading spaces and part-characters that decoding
        # a lone token loses.
        if token not in self._extensions:
            piece = self._pieces[token]
            longer = (other for other, text in self._pieces.items() if text.startswith(piece))
            self._extensions[token] = frozenset(longer) - self._special
        return self._extensions[token]

    @cached_property
    def _pieces(self) -> dict[int, str]:
        return {token: piece for piece, token in self._tokenizer.get_vocab().items()}


def _common_prefix(rows: Sequence[Tokens]) -> Tokens:
    shortest = min(rows, key=len)
    for position, token in enumerate(shortest):
        if any(row[position] != token for row in rows):
            return shortest[:position]
    return shortest


def _tokens_after(stem: Tokens, rows: Sequence[Tokens]) -> frozenset[int]:
    return frozenset(row[len(stem)] for row in rows if row != stem)


@lru_cache(maxsize=8)
def boundary_of(tokenizer: PreTrainedTokenizerBase, chat: bool) -> Boundary:
    """One for each tokenizer, since searching its vocabulary is slow."""
    return Boundary(tokenizer, chat)


def first_differences(
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[str],
    answers: Sequence[tuple[str, str]],
    chat: bool = False,
) -> list[tuple[Tokens, int, int] | None]:
    """For each prompt and its two answers: the tokens that they share, and the next of each.

    None where nothing is shared, or where one answer's tokens are the start of the other's.
    """
    firsts = []
    seconds = []
    for prompt, (first_answer, second_answer) in zip(prompts, answers, strict=True):
        firsts.append(prompt + first_answer)
        seconds.append(prompt + second_answer)
    encoded = zip(encode(tokenizer, firsts, chat), encode(tokenizer, seconds, chat), strict=True)
    return [_first_difference(first, second) for first, second in encoded]


def _first_difference(first: Tokens, second: Tokens) -> tuple[Tokens, int, int] | None:
    stem = _common_prefix([first, second])
    if not stem or stem in (first, second):
        return None
    return stem, first[len(stem)], second[len(stem)]
