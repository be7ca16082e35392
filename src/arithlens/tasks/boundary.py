"""Where a prompt's tokens end and its answer's begin, which is not always where the text does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

from transformers import PreTrainedTokenizerBase

from arithlens.engine.readouts import LogitDifference
from arithlens.engine.tree import shared_length
from arithlens.errors import ArithlensError
from arithlens.models.tokens import Tokens, decode, encode
from arithlens.tasks.forks import find_fork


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
class _Parting:
    """A fork as seen from the prompt's end, which holds for any prompt that ends alike."""

    dropped: int
    """How many of the prompt's last tokens merge with the answers."""
    added: Tokens
    """What all answers share after the rest of the prompt."""
    readout: LogitDifference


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
    ) -> tuple[Start, LogitDifference]:
        """The start just before the token that decides for `answers` or `against`, and its readout.

        `write` gives an answer as it follows `text`, whose ids are `prompt`.
        """
        key = (write(answers[0]), prompt[-1], answers, against)
        if key not in self._partings:
            self._partings[key] = self._find_parting(text, prompt, write, answers, against)
        parting = self._partings[key]
        start = self._start(prompt, parting.dropped, parting.added)
        return start, parting.readout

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

        fork = find_fork(encoded(answers), encoded(against))
        if fork is None:
            raise ArithlensError(
                f"After {text[-40:]!r}, this tokenizer has no one token that decides between "
                f"answers such as {answers[0]} and {against[0]}. Use another --template; probe "
                "tokens shows how it splits."
            )
        unchanged = shared_length(fork.stem, prompt)
        return _Parting(len(prompt) - unchanged, fork.stem[unchanged:], fork.readout)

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


@lru_cache(maxsize=8)
def boundary_of(tokenizer: PreTrainedTokenizerBase, chat: bool) -> Boundary:
    """One for each tokenizer, since searching its vocabulary is slow."""
    return Boundary(tokenizer, chat)
