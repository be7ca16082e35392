"""The operand pairs of `--subset` for one model, which are never those that it was trained on."""

import random
from dataclasses import dataclass

from arithlens.datasets.problems import Operands, both_orders, unordered
from arithlens.datasets.shots import NO_SHOTS, Shots, one_set
from arithlens.datasets.subsets import MOST_PAIRS, subset_pairs
from arithlens.errors import ArithlensError
from arithlens.models.source import ModelSource
from arithlens.models.tokens import largest_single_token_number

HELD_OUT = "held-out"
_MOST_SEARCHED = 10_000
_FEWEST_NEW = 5


@dataclass(frozen=True)
class Subset:
    name: str
    pairs: list[Operands]
    """Unordered, with the smaller first."""
    shots: Shots
    """One set of solved examples, on other pairs."""

    @classmethod
    def draw(
        cls, source: ModelSource, name: str | None, most: int, seed: int, shots: int = 0
    ) -> "Subset":
        """Up to `most` pairs. By default single tokens, or a fine-tuning run's held-out pairs."""
        if name:
            pairs = _never_trained_on(source, name, most, seed)
        elif source.trained_on:
            name = HELD_OUT
            pairs = _sample(list(source.trained_on.held_out.pairs), most, seed)
        else:
            name = "single"
            pairs = _from_range(source, name, most, seed)

        if not shots:
            return cls(name, pairs, NO_SHOTS)
        examples, pairs = one_set(example_pool(source, name, seed), pairs, shots, seed)
        return cls(name, pairs, examples)

    @property
    def operands(self) -> list[Operands]:
        """Each pair in both orders: a < b, and then a > b."""
        return both_orders(self.pairs)

    def warnings(self, source: ModelSource) -> list[str]:
        """A run that was split by row holds out one order of a pair, and trains on the other."""
        if not source.trained_on:
            return []
        asked = set(self.operands)
        trained = asked.intersection(source.trained_on.train)
        if not trained:
            return []
        return [
            f"The model was fine-tuned on {len(trained):,} of these {len(asked):,} ordered pairs."
        ]


def example_pool(source: ModelSource, name: str, seed: int) -> list[Operands]:
    """The unordered pairs from which the solved examples of a subset are drawn."""
    if name == HELD_OUT and source.trained_on:
        return _sample(source.trained_on.train, MOST_PAIRS, seed + 1)
    return _from_range(source, name, MOST_PAIRS, seed + 1)


def _from_range(source: ModelSource, name: str, most: int, seed: int) -> list[Operands]:
    return subset_pairs(name, largest_single_token_number(source.tokenizer), seed, most)


def _sample(ordered: list[Operands], most: int, seed: int) -> list[Operands]:
    """Up to `most` of their unordered pairs, without ties."""
    pairs = sorted({unordered((a, b)) for a, b in ordered if a != b})
    return sorted(random.Random(seed).sample(pairs, min(most, len(pairs))))


def _never_trained_on(source: ModelSource, name: str, most: int, seed: int) -> list[Operands]:
    """The subset's pairs or, if the model was trained on any of them, as many new ones."""
    pairs = _from_range(source, name, most, seed)
    trained = set(map(unordered, source.trained_on.train)) if source.trained_on else set()
    if trained.isdisjoint(pairs):
        return pairs

    new = [pair for pair in _from_range(source, name, _MOST_SEARCHED, seed) if pair not in trained]
    if len(new) < _FEWEST_NEW:
        raise ArithlensError(
            f"{source.name} was trained on all but {len(new)} pairs of --subset {name}. Leave "
            "that out, to test it on its held-out pairs."
        )
    return sorted(random.Random(seed).sample(new, min(len(new), len(pairs))))
