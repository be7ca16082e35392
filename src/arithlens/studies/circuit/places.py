"""The places of a rule's answer. Each has its own pairs, and so its own circuit."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from arithlens.answers.positions import digit_name
from arithlens.datasets.digit_format import DigitFormat
from arithlens.datasets.problems import unordered
from arithlens.datasets.prompt_pairs import ANSWERS, PROMPTS, PromptPair
from arithlens.engine.tree import shared_length
from arithlens.models.tokens import Tokens, encode, token_texts
from arithlens.studies.circuit.contrasts import Contrast, at_answers
from arithlens.tasks.prompt import Prompt
from arithlens.tasks.task import Task


@dataclass(frozen=True)
class Place:
    contrasts: list[Contrast]
    number: int | None = None
    """Among the tokens of the answer that hold a digit, from 1. Only a rule has places."""
    name: str = ""
    """Such as `tens digit`."""


@dataclass(frozen=True)
class _Digits:
    """What one token of an answer stands for."""

    powers: tuple[int, ...]
    """Of ten, in the order in which they are written."""
    answer_length: int

    def name(self, with_length: bool) -> str:
        names = [digit_name(power) for power in self.powers]
        name = f"{names[0]} digit" if len(names) == 1 else f"{names[0]} to {names[-1]} digits"
        return f"{name} of {self.answer_length}-digit answers" if with_length else name


@dataclass(frozen=True)
class _Token:
    prompt: Prompt
    digits: _Digits
    before: tuple[int, Tokens]
    """Its position, and the answer's tokens so far."""
    token: int


def places_of(task: Task, rng: random.Random) -> list[Place]:
    """For each place, pairs whose answers agree before it and differ there, in a random order.

    Where a place holds different digits in answers of different lengths, it takes the digit that
    has the most pairs.
    """
    by_place = _tokens_by_place(task)
    lengths = {token.digits.answer_length for token in by_place[1]}
    places = []
    for number, tokens in sorted(by_place.items()):
        pairs = _paired_off(rng.sample(tokens, len(tokens)))
        if not pairs:
            continue
        ((digits, _),) = Counter(base.digits for base, _ in pairs).most_common(1)
        texts = [as_pair(task, b.prompt, s.prompt) for b, s in pairs if b.digits == digits]
        contrasts = at_answers(task.source.tokenizer, rng.sample(texts, len(texts)), task.chat)
        if usable := [contrast for contrast in contrasts if contrast]:
            places.append(Place(usable, number, digits.name(with_length=len(lengths) > 1)))
    return places


def as_pair(task: Task, base: Prompt, source: Prompt) -> PromptPair:
    answer, other = (task.answer_text(each, each.problem.answer) for each in (base, source))
    cells = dict(zip(PROMPTS + ANSWERS, (base.text, source.text, answer, other), strict=True))
    operands = {"a": base.problem.a, "b": base.problem.b}
    group = str(unordered(*operands.values()))
    return PromptPair(base.text, source.text, (answer, other), group, cells | operands)


def _tokens_by_place(task: Task) -> dict[int, list[_Token]]:
    tokenizer = task.source.tokenizer
    text_of = token_texts(tokenizer)
    texts = [p.text + task.answer_text(p, p.problem.answer) for p in task.prompts]
    by_place = defaultdict(list)
    for prompt, row in zip(task.prompts, encode(tokenizer, texts, task.chat), strict=True):
        start = shared_length(prompt.tokens, row)
        counts = {at: sum(map(str.isdigit, text_of(row[at]))) for at in range(start, len(row))}
        length = sum(counts.values())
        is_reversed = isinstance(prompt.format, DigitFormat) and prompt.format.reversed
        powers = iter(range(length) if is_reversed else reversed(range(length)))
        with_digits = [position for position, count in counts.items() if count]
        for number, position in enumerate(with_digits, start=1):
            digits = _Digits(tuple(next(powers) for _ in range(counts[position])), length)
            before = position, row[start:position]
            by_place[number].append(_Token(prompt, digits, before, row[position]))
    return by_place


def _paired_off(tokens: list[_Token]) -> list[tuple[_Token, _Token]]:
    """Each problem is used at most once."""
    waiting = defaultdict[object, list[_Token]](list)
    pairs = []
    for token in tokens:
        # Those that wait together all have one token, or they would have been paired.
        alike = waiting[token.digits, token.before]
        if alike and alike[-1].token != token.token:
            pairs.append((alike.pop(), token))
        else:
            alike.append(token)
    return pairs
