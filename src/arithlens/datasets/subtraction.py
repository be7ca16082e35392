"""The problems of the subtraction studies."""

from arithlens.datasets.problems import Problem

A_SMALLER = "a<b"
A_LARGER = "a>b"
CASES = (A_SMALLER, A_LARGER)

# Enough of each to meet every token that a number can start with.
NEGATIVE_ANSWERS = range(-1, -1000, -1)
OTHER_ANSWERS = range(1000)


def difference(a: int, b: int) -> Problem:
    """`a - b`"""
    return Problem((a, b), (a, b), "-", a - b, _case(a, b))


def negated_first(a: int, b: int) -> Problem:
    """`-b + a`: the same answer, with the operands in the other order."""
    return Problem((a, b), (-b, a), "+", a - b, _case(a, b))


def total(a: int, b: int) -> Problem:
    """`a + b`"""
    return Problem((a, b), (a, b), "+", a + b, _case(a, b))


FORMS = {"a+b": total, "a-b": difference, "-b+a": negated_first}


def _case(a: int, b: int) -> str:
    return A_SMALLER if a < b else A_LARGER
