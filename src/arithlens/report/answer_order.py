"""Whether a model writes its answers units first, from what its run holds."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product

import pandas as pd

from arithlens.datasets.digit_format import FORMATS, SPACINGS, DigitFormat
from arithlens.datasets.rules import Rule
from arithlens.errors import ArithlensError
from arithlens.runs.stored import StoredRun

_DIGITS = re.compile(r"\d(?: ?\d){0,99}", re.ASCII)
_ENOUGH_ROWS = 500


def reversed_rows(run: StoredRun) -> pd.Series:
    """By row of predictions, whether its output is read units first and `expected` is not."""
    rows = run.predictions
    is_reversed = pd.Series(False, rows.index)
    if not {"output", "parsed"} <= set(rows):
        return is_reversed
    for own in _grouped(rows, ["run", "model"]):
        read = own.dropna(subset="parsed").tail(_ENOUGH_ROWS)
        answers = zip(read["output"], read.parsed, strict=True)
        seen = _reads_backwards([(output, [parsed]) for output, parsed in answers])
        name = own.model.iloc[0] if "model" in own else None
        is_reversed[own.index] = _was_trained_reversed(run, name) if seen is None else seen
    return is_reversed


def reversed_models(run: StoredRun) -> list[str]:
    """The names of those that write units first. In a comparison, the names of their runs."""
    rows = run.predictions[reversed_rows(run)]
    for column in ("run", "model"):
        if column in rows:
            return list(rows[column].dropna().unique())
    names = [model["name"] for model in run.models]
    if "parsed" in rows:
        return names if len(rows) else []
    return [name for name in names if _was_trained_reversed(run, name)]


def expected_as_written(run: StoredRun) -> pd.Series:
    """For each of the `reversed_rows`, the output that would be right."""
    rows = run.predictions[reversed_rows(run)]
    written: dict[object, str] = {}
    for own in _grouped(rows, ["run", "model", "rule", "digits"]) if len(rows) else ():
        # Answers are padded with zeros to one width, which a right one shows.
        right = own["output"][own.outcome == "correct"]
        width = max(len(_digits_in(str(answer))) for answer in [*own.expected, *right])
        form = DigitFormat("plain", width, "none", reversed=True)
        written |= {index: form.answer(int(value)) for index, value in own.expected.items()}
    return pd.Series(written, dtype=object)


def are_reversed(prompts: Iterable[str], answers: Iterable[str], rule: str) -> bool:
    """For a study that stores the right answers as the model would write them."""
    parsed = Rule.parse(rule)
    forms = [DigitFormat(name, 0, spacing) for name, spacing in product(FORMATS, SPACINGS)]
    with_values = []
    for prompt, answer in zip(prompts, answers, strict=True):
        values = []
        readings = {form.operands_in(prompt, parsed.operator) for form in forms}
        for a, b in filter(None, readings):
            # Another format's reading of the prompt may divide by zero.
            with suppress(ArithlensError):
                values.append(parsed(a, b))
        with_values.append((answer, values))
    return bool(_reads_backwards(with_values))


def _reads_backwards(answers: list[tuple[str, list[object]]]) -> bool | None:
    """Whether most texts start with one of their values reversed. None if both orders do alike."""
    backwards = forwards = 0
    for text, values in answers:
        if digits := _digits_in(text):
            sizes = {str(value).lstrip("-") for value in values}
            backwards += str(int(digits[::-1])) in sizes
            forwards += str(int(digits)) in sizes
    if backwards == forwards:
        return None
    return backwards > max(forwards, len(answers) / 2)


def _digits_in(text: str) -> str:
    number = _DIGITS.search(text)
    return number[0].replace(" ", "") if number else ""


def _was_trained_reversed(run: StoredRun, name: str | None) -> bool:
    if "task" in run.info:
        return run.info["task"]["format"].get("reversed", False)
    if order := run.info["settings"].get("answer_order"):
        return order == "reversed"
    models = [model for model in run.models if name in (None, model["name"])]
    return any(model.get("trained_on", {}).get("reversed") for model in models)


def _grouped(rows: pd.DataFrame, columns: list[str]) -> Iterator[pd.DataFrame]:
    """By those of `columns` that the rows have."""
    present = [name for name in columns if name in rows]
    if not present:
        yield rows
        return
    for _, group in rows.groupby(present, sort=False, dropna=False):
        yield group
