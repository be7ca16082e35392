"""Rules: integer expressions in a and b, read with `ast` and never executed as code."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arithlens.answers.positions import Layout
from arithlens.datasets.expressions import OPERATORS, ExpressionError, read_expression
from arithlens.datasets.populations import every_pair
from arithlens.datasets.problems import OPERAND_NAMES, Problem, operand_range
from arithlens.errors import ArithlensError

MOST_CHARACTERS = 200
MOST_RESULT_DIGITS = 100
# Up to three-digit operands, every pair is tried.
_MOST_ENUMERATED = 900
# How tightly each kind of expression binds.
_SUM = 1
_PRODUCT = 2
_ATOM = 3
_ADVICE = "Use a, b, whole numbers, brackets and + - * × // % mod, as in '(a+b) mod 50'."


@dataclass(frozen=True)
class Rule:
    text: str
    """The standard spelling, such as `(a+b)%100`."""

    @classmethod
    def parse(cls, text: str) -> "Rule":
        return cls(_spell(_read(text)))

    def __call__(self, *operands: Any) -> Any:
        """The exact result for integer values of a, b and so on."""
        values = dict(zip(OPERAND_NAMES, operands, strict=False))
        try:
            with np.errstate(divide="raise"):
                return _evaluate(_read(self.text), values)
        except (ZeroDivisionError, FloatingPointError):
            raise ArithlensError(
                f"The rule {self.text} divides by zero. Change its divisor."
            ) from None

    def fits_int64(self, digits: int) -> bool:
        return digits <= 18 and _largest_part(self.text, digits) < 2**62

    def on_arrays(self, a: NDArray, b: NDArray, digits: int) -> NDArray:
        """Exact results: in int64 if no step can overflow it, else as Python integers."""
        kind = np.int64 if self.fits_int64(digits) else object
        return np.zeros(np.shape(a), kind) + self(a.astype(kind), b.astype(kind))

    def problem(self, *operands: int) -> Problem:
        return Problem(operands, operands, self.operator, self(*operands))

    @property
    def operator(self) -> str:
        """The sign shown in prompts: the first innermost operator with a and b on its two sides."""
        return _shown_operator(self.text)

    @property
    def plain(self) -> "Rule":
        """The rule that the prompt appears to ask for."""
        return Rule.parse(f"a{self.operator}b")

    def layout(self, digits: int) -> Layout:
        return Layout.covering(*self.extremes(digits))

    def extremes(self, digits: int) -> tuple[int, int]:
        """The least and greatest result; for operands of four digits or more, bounds on them."""
        return _extremes(self, digits)


@lru_cache(maxsize=256)
def _extremes(rule: Rule, digits: int) -> tuple[int, int]:
    if _largest_part(rule.text, digits) >= 10**MOST_RESULT_DIGITS:
        raise ArithlensError(
            f"The rule {rule.text} can exceed {MOST_RESULT_DIGITS} digits. Use a smaller one."
        )
    operands = operand_range(digits)
    if operands.stop - operands.start <= _MOST_ENUMERATED:
        a, b = next(every_pair(digits))
        results = rule.on_arrays(a, b, digits)
        return int(results.min()), int(results.max())
    for node in _nodes(rule.text):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod):
            low, high = _bounds(node.right, digits)
            if low <= 0 <= high:
                raise ArithlensError(
                    f"The rule {rule.text} may divide by zero. Give it a divisor that is always "
                    "positive or always negative."
                )
    return _bounds(_read(rule.text), digits)


@lru_cache(maxsize=256)
def _read(text: str) -> ast.expr:
    if len(text) > MOST_CHARACTERS:
        raise ArithlensError(f"A rule may have at most {MOST_CHARACTERS} characters.")
    try:
        tree = read_expression(text.replace("mod", " mod "))
    except ExpressionError as error:
        raise ArithlensError(f"{text!r} is not a rule: {error} {_ADVICE}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            raise ArithlensError(f"{text!r} is not a rule: it has a comparison. {_ADVICE}")
        if isinstance(node, ast.Name) and node.id not in ("a", "b"):
            raise ArithlensError(f"{text!r} is not a rule: {node.id} is unknown. {_ADVICE}")
    return tree


def _nodes(text: str) -> Iterator[ast.expr]:
    return (node for node in ast.walk(_read(text)) if isinstance(node, ast.expr))


def _largest_part(text: str, digits: int) -> int:
    """A bound on the size of the rule's result, and of every result on the way to it."""
    largest = 0
    for node in _nodes(text):
        low, high = _bounds(node, digits)
        largest = max(largest, abs(low), abs(high))
    return largest


def _spell(node: ast.expr) -> str:
    if isinstance(node, ast.UnaryOp):
        return "-" + _spell_part(node.operand, _ATOM)
    if not isinstance(node, ast.BinOp):
        return ast.unparse(node)
    symbol, _ = OPERATORS[type(node.op)]
    precedence = _precedence(node)
    # (a*b)%10 needs no brackets, but is clearer with them.
    left = _spell_part(node.left, _ATOM if symbol == "%" else precedence)
    right = _spell_part(node.right, precedence + 1)
    return left + symbol + right


def _spell_part(node: ast.expr, least_precedence: int) -> str:
    """In brackets, if it binds less tightly than `least_precedence`."""
    return f"({_spell(node)})" if _precedence(node) < least_precedence else _spell(node)


def _precedence(node: ast.expr) -> int:
    if not isinstance(node, ast.BinOp):
        return _ATOM
    return _SUM if isinstance(node.op, ast.Add | ast.Sub) else _PRODUCT


def _evaluate(node: ast.expr, values: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.BinOp):
        _, apply = OPERATORS[type(node.op)]
        return apply(_evaluate(node.left, values), _evaluate(node.right, values))
    if isinstance(node, ast.UnaryOp):
        return -_evaluate(node.operand, values)
    if isinstance(node, ast.Name):
        return values[node.id]
    return ast.literal_eval(node)


def _bounds(node: ast.expr, digits: int) -> tuple[int, int]:
    """Interval arithmetic: the node's value is always within these, if it has one."""
    if isinstance(node, ast.Name):
        return operand_range(digits)[0], operand_range(digits)[-1]
    if isinstance(node, ast.UnaryOp):
        low, high = _bounds(node.operand, digits)
        return -high, -low
    if not isinstance(node, ast.BinOp):
        return ast.literal_eval(node), ast.literal_eval(node)

    left = _bounds(node.left, digits)
    right = _bounds(node.right, digits)
    if isinstance(node.op, ast.Mod):
        return _remainder_bounds(left, right)
    right_ends = _extreme_divisors(*right) if isinstance(node.op, ast.FloorDiv) else list(right)
    _, apply = OPERATORS[type(node.op)]
    corners = [apply(x, y) for x, y in product(left, right_ends)]
    return min(corners), max(corners)


def _remainder_bounds(dividend: tuple[int, int], divisor: tuple[int, int]) -> tuple[int, int]:
    least_dividend, most_dividend = dividend
    least_divisor, most_divisor = divisor
    if least_dividend < 0 or least_divisor <= 0:
        # A remainder has its divisor's sign, and is nearer to 0.
        return min(0, least_divisor + 1), max(0, most_divisor - 1)
    if most_dividend < least_divisor:
        return dividend
    return 0, min(most_dividend, most_divisor - 1)


def _extreme_divisors(low: int, high: int) -> list[int]:
    """Those from `low` to `high` that give the extreme quotients: the ends, and those next to 0."""
    divisors = [divisor for divisor in (low, -1, 1, high) if divisor and low <= divisor <= high]
    # A divisor that is always 0 is refused elsewhere.
    return divisors or [1]


@lru_cache(maxsize=256)
def _shown_operator(text: str) -> str:
    def has_both(node: ast.AST) -> bool:
        return len({name.id for name in ast.walk(node) if isinstance(name, ast.Name)}) == 2

    node: ast.AST = _read(text)
    while True:
        inner = [child for child in ast.iter_child_nodes(node) if has_both(child)]
        if not inner:
            break
        node = inner[0]
    if not (isinstance(node, ast.BinOp) and has_both(node)):
        return "+"
    symbol, _ = OPERATORS[type(node.op)]
    return symbol.replace("*", "×")
