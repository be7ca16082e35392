"""A Python object that is given where a setting takes a name or a path."""

from typing import Any, Self


class InMemory(str):
    """As text, it is how the run names the object. Equal keys mean equal content."""

    value: Any
    key: str

    @classmethod
    def of(cls, value: Any, name: str, key: str) -> Self:
        made = cls(name)
        made.value = value
        made.key = key
        return made
