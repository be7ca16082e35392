"""The partial-product problems of four multiplication methods, for two-digit operands."""

import random
from collections.abc import Iterable

from arithlens.datasets.problems import Operands, Problem, unordered
from arithlens.datasets.splits import HeldOut

METHODS = ("standard", "lattice", "repetitive", "egyptian")


def partial_products(method: str, a: int, b: int, bare_digits: bool = False) -> list[Problem]:
    """The steps of a × b under `method`. Each problem's own a and b are its two factors."""
    if method == "repetitive":
        return [Problem((x, y), (x,) * y, "+", x * y) for x, y in ((a, b), (b, a))]
    (a1, a2), (b1, b2) = divmod(a, 10), divmod(b, 10)
    tens = 1 if bare_digits else 10
    factors = {
        "standard": [(a1, b), (a2, b), (b1, a), (b2, a)],
        "lattice": [(x, y) for x in (a1 * tens, a2) for y in (b1 * tens, b2)],
        "egyptian": [(2**k, a) for k in range(b.bit_length())],
    }[method]
    return [Problem((x, y), (x, y), "×", x * y) for x, y in factors]


def diagnostic_set(
    method: str, pairs: Iterable[Operands], bare_digits: bool, most: int | None, seed: int
) -> list[Problem]:
    """The distinct steps of `pairs`, in a seeded order."""
    steps = (step for a, b in pairs for step in partial_products(method, a, b, bare_digits))
    problems = list(dict.fromkeys(steps))
    random.Random(f"{method} {seed}").shuffle(problems)
    return problems[:most]


def training_set(
    method: str,
    train: list[Operands],
    held_out: HeldOut,
    bare_digits: bool,
    most: int | None,
    seed: int,
) -> tuple[list[Problem], list[Problem]]:
    """Steps to train and validate on, none of which is a held-out task item in either order."""
    banned = {unordered(pair) for pair in held_out.pairs}
    steps = diagnostic_set(method, train, bare_digits, None, seed)
    allowed = [step for step in steps if step.group not in banned][:most]
    cut = max(1, len(allowed) // 10)
    return allowed[cut:], allowed[:cut]


def kind_of_item(problem: Problem, trained: set[Operands]) -> str:
    """`trained` holds the unordered pairs of task training."""
    if min(problem.a, problem.b) <= 1:
        return "trivial"
    return "seen" if problem.group in trained else "novel"
