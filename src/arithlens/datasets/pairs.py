"""A pair: a *base* prompt whose run is changed, and a *source* prompt whose run gives the change.

Every causal method takes a sequence of these. One that is read from a table has only its texts,
until `tasks/forks.py` has tokenised it for a model.
"""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Side:
    """One prompt of a pair, with its own whole answer."""

    tokens: tuple[int, ...] = ()
    """What the model is given. It may go on past `text`, with the start that both answers share."""
    answer_tokens: tuple[int, ...] = ()
    """The answer that follows `tokens`, where the pair is lined up."""
    text: str = ""
    answer: str | None = None
    """As it follows `text`. None where a user's readout does without it."""
    row: int | None = None
    """Its number among the prompts with which it is lined up."""


@dataclass(frozen=True)
class Pair:
    base: Side
    source: Side
    readout: Callable[[Any], Any] | None = None
    """Of the logits after either prompt. Unless it is a user's, the base's answer is above 0."""
    next_tokens: frozenset[int] = frozenset()
    """Those that may come next in the base's answer, if they are known."""
    target: tuple[int, ...] = ()
    """The whole answer that the base should write once it is changed, where it is lined up."""
    group: str = ""
    """Pairs of one group are resampled together, and stay together in a split."""
    cells: Mapping[str, Any] = field(default_factory=dict)
    """Its row of a table, for a user's readout."""
    origin: str = "a pair"
    """How an error names it, such as "row 7"."""

    @property
    def is_aligned(self) -> bool:
        """Whether a position means the same in both prompts."""
        return len(self.base.tokens) == len(self.source.tokens)

    @property
    def has_answers(self) -> bool:
        return self.base.answer is not None


def sample_of(pairs: list[Pair], count: int | None, seed: int) -> list[Pair]:
    """Up to `count` of them, in their own order."""
    if count is None or count >= len(pairs):
        return pairs
    numbers = random.Random(seed).sample(range(len(pairs)), count)
    return [pairs[number] for number in sorted(numbers)]
