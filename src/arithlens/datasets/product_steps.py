"""The closed formulas of a multiplication's steps, which reports show beside their names."""

import re
from itertools import product


def formula(name: str, digits: int) -> str:
    """A step in terms of a, b and their digits A1…, B1…. A name that is a formula stays."""
    named = re.fullmatch(r"(column|running|carry|doubling|selected|C)(\d+)", name)
    if not named:
        return name
    k = int(named[2])
    match named[1]:
        case "column":
            return "+".join(_cells(k, digits))
        case "running":
            carried = [formula(f"carry{k - 1}", digits)] if k else []
            return "+".join([*_cells(k, digits), *carried])
        case "carry":
            return f"({formula(f'running{k}', digits)})//10"
        case "doubling":
            return f"a*{2**k}"
        case "selected":
            return f"a*{2**k}*(b//{2**k}%2)"
    return f"a*b//{10 ** (2 * digits - k)}%10"


def with_formula(name: str, digits: int) -> str:
    closed = formula(name, digits)
    return name if closed == name else f"{name} = {closed}"


def _cells(column: int, digits: int) -> list[str]:
    """The products of two digits that fall in a column, which counts from the units."""
    places = product(range(1, digits + 1), repeat=2)
    return [f"A{i}*B{j}" for i, j in places if 2 * digits - i - j == column]
