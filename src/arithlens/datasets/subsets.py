"""Subsets: the ranges of operands that `--subset` names, and unordered pairs drawn from them."""

import random
import re
from itertools import combinations

from arithlens.datasets.problems import Operands, unordered
from arithlens.errors import ArithlensError

SUBSETS = ("single", "multi", "combined")
MOST_PAIRS = 1000
MOST_DIGITS = 15


def parse_range(text: str) -> range:
    """`10-99` or `10..99`, both ends included."""
    bounds = re.fullmatch(r"\s*(\d+)\s*(?:-|–|\.\.)\s*(\d+)\s*", text, re.ASCII)
    if not bounds:
        raise ArithlensError(
            f"--subset must be {', '.join(SUBSETS)} or a range such as 10-99, not {text!r}."
        )
    if max(map(len, bounds.groups())) > MOST_DIGITS:
        raise ArithlensError(f"--subset takes operands of at most {MOST_DIGITS} digits.")
    low, high = map(int, bounds.groups())
    if low >= high:
        raise ArithlensError(f"--subset {text} holds no pair of operands. Give the smaller first.")
    return range(low, high + 1)


def subset_pairs(subset: str, largest_single: int, seed: int, most: int) -> list[Operands]:
    """Unordered pairs of a subset, given the largest number that is always one token."""
    if subset not in SUBSETS:
        return sample_pairs(parse_range(subset), seed, most)
    if largest_single < 1:
        raise ArithlensError(
            "This tokenizer has no single-token digits. Give --subset a range, such as 0-9."
        )
    pairs = []
    if subset in ("single", "combined"):
        pairs += sample_pairs(range(largest_single + 1), seed, most)
    if subset in ("multi", "combined"):
        pairs += sample_pairs(range(largest_single + 1, 100 * largest_single + 1), seed, most)
    return pairs


def sample_pairs(operands: range, seed: int, most: int) -> list[Operands]:
    """Every unordered pair without ties, or `most` of them drawn uniformly."""
    if len(operands) * (len(operands) - 1) // 2 <= most:
        return list(combinations(operands, 2))
    rng = random.Random(seed)
    pairs: set[Operands] = set()
    while len(pairs) < most:
        pairs.add(unordered(rng.sample(operands, 2)))
    return sorted(pairs)
