"""An arithmetic problem, apart from how it is written."""

from dataclasses import dataclass

Pair = tuple[int, int]


@dataclass(frozen=True)
class Problem:
    a: int
    b: int
    terms: tuple[int, ...]
    """The numbers as they appear, such as (-b, a)."""
    operator: str
    answer: int


def unordered(a: int, b: int) -> Pair:
    return (a, b) if a <= b else (b, a)
