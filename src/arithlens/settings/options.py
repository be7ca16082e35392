"""One setting: how it is declared, and how a value for it is checked."""

import numbers
import os
import types
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field
from pathlib import Path
from typing import Any, get_args, get_origin

from arithlens.errors import ArithlensError, require_unicode
from arithlens.files import Record
from arithlens.settings.in_memory import InMemory

SEEDS = (0, 2**31 - 1)
# What a Python call may give for each kind of setting. Any other kind takes text or a path.
_ACCEPTED: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, bool: bool}


@dataclass(frozen=True)
class Option:
    help: str
    choices: tuple[str, ...] = ()
    within: tuple[float, float] | None = None
    check: Callable[[Any], object] | None = None
    """Raises if one value is unusable."""
    flag: str | None = None
    """The command-line name, where it is not the field's."""
    positional: bool = False
    whole: bool = False
    """Each value of this list is free text, in which a comma is only a comma."""
    sort: bool = False
    """The order of this list does not matter."""
    repeats: bool = False
    """This list may hold a value more than once."""
    extends: bool = False
    """Only adds to a run or takes from it, so the run's finished work is reused."""
    runtime: bool = False
    """Changes how a study runs but not its results, so it may differ when resuming."""
    compared: bool = True
    """Runs that differ in it were not tested alike. False for what a user varies on purpose."""
    python_only: bool = False


def option(default: Any, help: str, **details: Any) -> Any:
    return field(default=default, metadata={"option": Option(help, **details)})


def skip_option(controls: tuple[str, ...]) -> Any:
    help = "Leave a control out; the report says so."
    return option((), help, choices=controls, flag="skip-control", sort=True)


def seed_option(what: str) -> Any:
    return option(0, f"Seeds {what}.", within=SEEDS, compared=False)


def folds_option(default: int = 5) -> Any:
    return option(default, "Cross-validation folds.", within=(2, 20))


def as_json_value(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


@dataclass(frozen=True)
class Setting:
    """One field of a settings class."""

    name: str
    default: Any
    kind: type
    is_list: bool
    option: Option
    section: str
    """Its heading in --help."""

    @classmethod
    def of(cls, declared: Field[Any], section: str) -> "Setting":
        kind: Any = declared.type
        if isinstance(kind, types.UnionType):
            kind = get_args(kind)[0]
        is_list = get_origin(kind) is tuple
        if is_list:
            kind = get_args(kind)[0]
        details = declared.metadata["option"]
        return cls(declared.name, declared.default, kind, is_list, details, section)

    @property
    def flag(self) -> str:
        """How the command line and messages name it."""
        if self.option.positional:
            return self.name.upper()
        if self.option.python_only:
            return self.name
        return f"--{self.word}"

    @property
    def word(self) -> str:
        """Its flag without the leading dashes."""
        return self.option.flag or self.name.replace("_", "-")

    @property
    def is_compared(self) -> bool:
        # How a model was trained is what a comparison is about, and no fault in it.
        return (
            self.option.compared
            and not (self.option.runtime or self.option.extends)
            and self.section != "Training"
        )

    def value_in(self, recorded: Record) -> Any:
        """Its value among a run's settings. A run that does not list it had the default."""
        return recorded.get(self.name, as_json_value(self.default))

    def checked(self, value: Any) -> Any:
        """The value in its standard form. Raises if the setting cannot take it."""
        if value is None and self.default is None:
            return None
        if not self.is_list:
            return self._checked_item(value)
        if isinstance(value, str) or not isinstance(value, Iterable):
            value = [value]
        items = tuple(self._checked_item(item) for item in value)
        if not self.option.repeats:
            items = tuple(dict.fromkeys(items))
        if items:
            return tuple(sorted(items)) if self.option.sort else items
        if self.default:
            raise ArithlensError(f"{self.flag} needs at least one value.")
        return self.default

    def _checked_item(self, value: Any) -> Any:
        if isinstance(value, InMemory):
            return value
        if not isinstance(value, _ACCEPTED.get(self.kind, str | os.PathLike)):
            raise ArithlensError(f"{self.flag} takes a {self.kind.__name__}, not {value!r}.")
        value = self.kind(value)
        if self.kind in (str, Path):
            require_unicode(str(value), self.flag)
        if self.option.choices and value not in self.option.choices:
            choices = ", ".join(self.option.choices)
            raise ArithlensError(f"{self.flag} must be one of {choices}, not {value!r}.")
        if self.option.within:
            low, high = self.option.within
            if not low <= value <= high:
                raise ArithlensError(
                    f"{self.flag} must be from {low:,} to {high:,}, not {value:,}."
                )
        if self.option.check:
            self.option.check(value)
        return value
