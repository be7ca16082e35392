"""Finding the records in JSON: one to a line, a list, or the one list inside an object."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from arithlens.errors import ArithlensError

_SHAPES = "Give a list of objects, or one whole object on each line."

JsonObject = dict[str, Any]


class JsonLiteral(str):
    """A JSON number or Boolean, spelt as in the file."""


def json_records(
    content: str, is_record: Callable[[JsonObject], bool]
) -> Iterator[tuple[str, JsonObject]]:
    """Each record, after where it is. `is_record` knows an object that has the wanted columns."""
    for place, item in _items(content, is_record):
        if not isinstance(item, dict):
            raise ArithlensError(f"{place.capitalize()} is not a JSON object. {_SHAPES}")
        yield place, item


def _items(content: str, is_record: Callable[[JsonObject], bool]) -> Iterable[tuple[str, Any]]:
    if _is_one_to_a_line(content):
        lines = enumerate(content.split("\n"), start=1)
        return ((f"line {n}", _parsed(line, f"Line {n}")) for n, line in lines if line.strip())
    whole = _parsed(content, "The file")
    if isinstance(whole, dict):
        items = _records_in(whole, is_record)
    elif isinstance(whole, list):
        items = whole
    else:
        items = [whole]
    return ((f"record {number}", item) for number, item in enumerate(items, start=1))


def _is_one_to_a_line(content: str) -> bool:
    """Whether the first line is a whole value, and more follows."""
    first, _, rest = content.strip().partition("\n")
    if not rest:
        return False
    try:
        json.loads(first, parse_int=JsonLiteral)
    except (ValueError, RecursionError):
        return False
    return True


def _records_in(whole: JsonObject, is_record: Callable[[JsonObject], bool]) -> list[Any]:
    lists = dict(_lists_of_objects(whole))
    fitting = []
    for path, items in lists.items():
        if any(isinstance(item, dict) and is_record(item) for item in items):
            fitting.append(path)
    if len(fitting) > 1:
        raise ArithlensError(
            f"The file has several lists of records: {', '.join(map(repr, fitting))}. Save the "
            "one that you mean as a file of its own."
        )
    if fitting:
        return lists[fitting[0]]
    if is_record(whole) or not lists:
        return [whole]
    # It lacks a wanted column, and the error will list those that it has.
    return max(lists.values(), key=len)


def _lists_of_objects(whole: JsonObject) -> Iterator[tuple[str, list[Any]]]:
    """At any depth of objects, each under its path, such as `data.test`."""
    waiting = list(whole.items())
    for path, value in waiting:
        if isinstance(value, dict):
            waiting += [(f"{path}.{key}", inner) for key, inner in value.items()]
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield path, value


def _parsed(text: str, what: str) -> Any:
    try:
        # Numbers keep their spelling, as they do in a CSV file.
        value = json.loads(
            text, parse_int=JsonLiteral, parse_float=JsonLiteral, parse_constant=JsonLiteral
        )
        _require_whole_characters(value)
    except (ValueError, RecursionError) as error:
        raise ArithlensError(f"{what} is not a valid JSON text ({error}). {_SHAPES}") from None
    return value


def _require_whole_characters(value: Any) -> None:
    """Raise a ValueError for half of an escaped emoji, which parses but cannot be encoded."""
    json.dumps(value, ensure_ascii=False).encode()
