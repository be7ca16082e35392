"""Forks: the last point that two kinds of answer share, where one token decides between them.

`find_fork` finds one. `at_forks` cuts pairs there, each at the fork of its own two answers.
`Task.at_fork` cuts single prompts, all at the fork of the same two kinds, such as the two signs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from transformers import PreTrainedTokenizerBase

from arithlens.datasets.pairs import Pair
from arithlens.engine.readouts import LogitDifference
from arithlens.engine.tree import shared_length
from arithlens.models.tokens import Tokens, encode


@dataclass(frozen=True)
class Fork:
    stem: Tokens
    """The prompt, and as much of the answers as they all share."""
    readout: LogitDifference
    """Of the tokens with which the first kind goes on, against those of the second."""


def find_fork(first: Sequence[Tokens], second: Sequence[Tokens]) -> Fork | None:
    """For one prompt, tokenised with each answer of the first kind and with each of the second.

    None if they share nothing, if an answer ends at the fork, or if both kinds go on alike.
    """
    rows = [*first, *second]
    length = min(shared_length(rows[0], row) for row in rows)
    if not length or any(len(row) == length for row in rows):
        return None
    tokens = frozenset(row[length] for row in first)
    against = frozenset(row[length] for row in second)
    if tokens & against:
        return None
    return Fork(rows[0][:length], LogitDifference(tokens, against))


def at_forks(
    tokenizer: PreTrainedTokenizerBase, pairs: Sequence[Pair], chat: bool = False
) -> list[Pair | None]:
    """Each pair, with both prompts tokenised up to the fork of its two answers.

    None where there is no fork, or where other tokens decide after the base than after the source.
    """

    def forks_after(prompts: list[str]) -> list[Fork | None]:
        """For each pair, the fork of its two answers when both follow its entry of `prompts`."""
        with_base_answers = []
        with_source_answers = []
        for prompt, pair in zip(prompts, pairs, strict=True):
            with_base_answers.append(f"{prompt}{pair.base.answer}")
            with_source_answers.append(f"{prompt}{pair.source.answer}")
        firsts = encode(tokenizer, with_base_answers, chat)
        seconds = encode(tokenizer, with_source_answers, chat)
        return [find_fork([first], [second]) for first, second in zip(firsts, seconds, strict=True)]

    base_forks = forks_after([pair.base.text for pair in pairs])
    source_forks = forks_after([pair.source.text for pair in pairs])
    forked: list[Pair | None] = []
    for pair, base, source in zip(pairs, base_forks, source_forks, strict=True):
        if base and source and base.readout == source.readout:
            forked.append(at_fork(pair, base.stem, source.stem, base.readout))
        else:
            forked.append(None)
    return forked


def at_fork(pair: Pair, base: Tokens, source: Tokens, readout: LogitDifference) -> Pair:
    """`pair`, whose prompts have these tokens up to a fork with that readout."""
    return replace(with_tokens(pair, base, source), readout=readout, next_tokens=readout.tokens)


def with_tokens(pair: Pair, base: Tokens, source: Tokens) -> Pair:
    return replace(
        pair, base=replace(pair.base, tokens=base), source=replace(pair.source, tokens=source)
    )
