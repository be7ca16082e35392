"""The greater-than task of Hanna, Liu and Variengien (2023): a span must end after it starts."""

import random
from dataclasses import dataclass
from itertools import product

from torch import Tensor
from transformers import PreTrainedTokenizerBase

from arithlens.datasets.pairs import Pair, Side
from arithlens.errors import ArithlensError
from arithlens.models.tokens import encode

_TEMPLATE = "{start} The {noun} lasted from the year {century}{year:02} to the year {century}"
_NOUNS = (
    *("alliance", "blockade", "boom", "campaign", "conflict", "crisis", "dispute", "drought"),
    *("dynasty", "exile", "expedition", "famine", "feud", "friendship", "journey", "marriage"),
    *("occupation", "partnership", "peace", "plague", "project", "rebellion", "reign", "revolt"),
    *("rivalry", "siege", "treaty", "trial", "voyage", "war"),
)
_CENTURIES = range(11, 18)
_YEARS = range(2, 99)
_SOURCE_YEAR = 1


@dataclass(frozen=True)
class ProbabilityDifference:
    """P(any of `tokens`) − P(any of `against`)."""

    tokens: tuple[int, ...]
    against: tuple[int, ...]

    def __call__(self, logits: Tensor) -> Tensor:
        chances = logits.float().softmax(-1)
        return chances[..., self.tokens].sum(-1) - chances[..., self.against].sum(-1)


def greater_than(tokenizer: PreTrainedTokenizerBase, count: int, seed: int) -> list[Pair]:
    """The source starts in the year 01 of its century, so that nearly any end would do for it."""

    def tokens_of(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False)

    endings = [tokens_of(f"{year:02}") for year in range(100)]

    def splits_after_century(century: int, year: int) -> bool:
        return tokens_of(f" {century}{year:02}") == tokens_of(f" {century}") + endings[year]

    years = [
        (century, year)
        for century, year in product(_CENTURIES, _YEARS)
        if splits_after_century(century, year) and splits_after_century(century, _SOURCE_YEAR)
    ]
    nouns = [noun for noun in _NOUNS if len(tokens_of(f" {noun}")) == 1]
    if any(len(ending) != 1 for ending in endings) or not years or not nouns:
        raise ArithlensError(
            "greater-than needs a tokenizer that splits a year into two tokens of two digits, and "
            "this one does not. Use --model gpt2, or give your own pairs in a file."
        )

    year_tokens = tuple(ending[0] for ending in endings)
    spans = list(product(nouns, years))
    drawn = random.Random(seed).sample(spans, min(count, len(spans)))
    return [_pair(tokenizer, year_tokens, noun, century, year) for noun, (century, year) in drawn]


def _pair(
    tokenizer: PreTrainedTokenizerBase,
    year_tokens: tuple[int, ...],
    noun: str,
    century: int,
    year: int,
) -> Pair:
    def starting_in(first_year: int) -> Side:
        start = tokenizer.bos_token or ""
        text = _TEMPLATE.format(start=start, noun=noun, century=century, year=first_year)
        return Side(encode(tokenizer, [text])[0], text=text, answer=f"> {first_year:02}")

    base = starting_in(year)
    source = starting_in(_SOURCE_YEAR)
    later_years = year_tokens[year + 1 :]
    cells = {"base": base.text, "source": source.text, "noun": noun, "century": century}
    return Pair(
        base,
        source,
        ProbabilityDifference(later_years, year_tokens[: year + 1]),
        next_tokens=frozenset(later_years),
        group=f"{century}{year:02}",
        cells=cells | {"year": year},
    )
