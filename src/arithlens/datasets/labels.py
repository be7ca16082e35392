"""What kind of thing a column of labels is."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from arithlens.datasets.variables import Variable
from arithlens.errors import ArithlensError

MOST_CLASSES = 100
_MOST_GUESSED_CLASSES = 10
_MOST_WARNINGS = 5
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_PLAIN_NUMBER = re.compile(r"[-+−]?(0|[1-9]\d{0,300})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)
_LARGEST = 10**100
_FORMATTED_NUMBER = re.compile(r"[-+($€£\s]*\d[\d.,'\s]*[-%)$€£\s]*", re.ASCII)
_NOT_A_VALUE = {"nan", "#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!"}


def interpret(
    labels: Sequence[str], places: Sequence[str], kind: str = "auto"
) -> tuple[Variable, list[str]]:
    """The labels as a variable, and warnings about how they were read.

    `kind` is classes, number or auto: a number, unless it has two values or a few integers.
    """
    for label, place in zip(labels, places, strict=True):
        if label.casefold() in _NOT_A_VALUE:
            raise ArithlensError(f"The label is missing in {place}: it reads {label!r}.")

    parsed = [_number(label) for label in labels]
    numbers = [number for number in parsed if number is not None]
    warnings: list[str] = []
    if len(numbers) < len(labels):
        if kind == "number" or (kind == "auto" and _mostly_look_like_numbers(labels)):
            row = parsed.index(None)
            raise ArithlensError(
                f"The label in {places[row]}, {labels[row]!r}, is not a plain number such "
                "as -1234.5. Correct it, or pass --kind classes."
            )
        variable = _classes(labels, sorted(set(labels)), strict=kind == "auto")
    elif kind == "classes":
        in_numeric_order = sorted(set(labels), key=lambda label: (_number(label), label))
        variable = _classes(labels, in_numeric_order, strict=False)
    elif _are_quantities(numbers, kind):
        return _as_numbers(numbers), []
    else:
        variable, warnings = _classes_by_value(labels, numbers)

    class_count = len(variable.classes or ())
    if class_count < 2:
        raise ArithlensError(
            f"The labels have only one value, {labels[0]!r}, so there is nothing to tell apart."
        )
    if class_count > MOST_CLASSES:
        raise ArithlensError(
            f"The labels have more than {MOST_CLASSES} classes. Check --label and --kind."
        )
    return variable, warnings[:_MOST_WARNINGS]


def typed(classes: Sequence[str]) -> list[Any]:
    """The classes as the Booleans or numbers that they spell, if they all plainly do."""
    if all(name.lower() in ("true", "false") for name in classes):
        values: list[Any] = [name.lower() == "true" for name in classes]
    elif all(_PLAIN_NUMBER.fullmatch(name) for name in classes):
        kind = int if all(name.lstrip("-+−").isdigit() for name in classes) else float
        values = [kind(name.replace("−", "-")) for name in classes]
    else:
        return list(classes)
    return values if len(set(values)) == len(classes) else list(classes)


def _mostly_look_like_numbers(labels: Sequence[str]) -> bool:
    """Whether over half are numbers, counting those that are formatted, such as $1,200."""
    numeric = [
        label
        for label in labels
        if _number(label) is not None or _FORMATTED_NUMBER.fullmatch(label)
    ]
    return 2 * len(numeric) > len(labels)


def _are_quantities(numbers: Sequence[Decimal], kind: str) -> bool:
    """Whether these labels are to be predicted as numbers, and not told apart as classes."""
    values = set(numbers)
    if kind == "number":
        return len(values) > 1
    are_few = len(values) <= _MOST_GUESSED_CLASSES
    are_few_integers = are_few and all(value == value.to_integral() for value in values)
    return len(values) > 2 and not are_few_integers


def _classes_by_value(
    labels: Sequence[str], numbers: Sequence[Decimal]
) -> tuple[Variable, list[str]]:
    """A class for each value, named as it is first spelt, and a warning for each other spelling."""
    name_of: dict[Decimal, str] = {}
    respellings = set()
    for number, label in zip(numbers, labels, strict=True):
        name = name_of.setdefault(number, label)
        if label != name:
            respellings.add((name, label))
    warnings = [
        f"The labels {name!r} and {other!r} are the same number, so they are one class. "
        "Pass --kind classes if they differ."
        for name, other in sorted(respellings)
    ]
    values = sorted(name_of)
    index_of = {value: index for index, value in enumerate(values)}
    targets = np.array([index_of[number] for number in numbers])
    return Variable("label", targets, [name_of[value] for value in values]), warnings


def _as_numbers(numbers: list[Decimal]) -> Variable:
    low = min(numbers)
    high = max(numbers)
    if max(-low, high) > _LARGEST or high - low < 1 / Decimal(_LARGEST):
        raise ArithlensError(
            f"The labels run from {low:.3g} to {high:.3g}, and their squares are beyond a float. "
            "Rescale them, or take their logarithm."
        )
    # Floats could not tell apart large numbers that are this close together.
    offset = low if high - low < abs(low) / 10**6 else Decimal(0)
    values = np.array([number - offset for number in numbers], float)
    return Variable("label", values, offset=float(offset))


def _number(label: str) -> Decimal | None:
    text = label.replace("−", "-")
    return Decimal(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def _classes(labels: Sequence[str], classes: list[str], strict: bool) -> Variable:
    """With `strict`, refuse classes that may be a missing value or a slip in typing."""
    if strict:
        _require_deliberate(classes)
    index_of = {name: index for index, name in enumerate(classes)}
    return Variable("label", np.array([index_of[label] for label in labels]), classes)


def _require_deliberate(classes: Sequence[str]) -> None:
    first_spelling: dict[str, str] = {}
    for name in classes:
        if name.casefold() in ("na", "n/a", "null"):
            raise ArithlensError(
                f"The label {name!r} may stand for a missing value. Remove those rows, or pass "
                "--kind classes if it is a class."
            )
        twin = first_spelling.setdefault(name.casefold().rstrip("."), name)
        if twin != name:
            raise ArithlensError(
                f"The labels {twin!r} and {name!r} differ only in case or a full stop. Make them "
                "agree, or pass --kind classes if they are different."
            )
