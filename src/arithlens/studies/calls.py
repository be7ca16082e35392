"""Running a study from its settings, or from the keyword arguments of a Python call."""

from collections.abc import Callable
from inspect import signature
from os import PathLike
from typing import TYPE_CHECKING, Any

from arithlens.settings.base import Settings
from arithlens.studies.registry import Entry, find

if TYPE_CHECKING:
    from arithlens.studies.run import Run


def run_study(settings: Settings) -> "Run":
    return find(settings.command).study(settings).run()


def call_study(kind: type[Settings], options: dict[str, Any]) -> "Run":
    """From the keyword arguments of a Python call, in which a model may be a loaded one."""
    given = options.get("model", "")
    if all(
        isinstance(m, str | PathLike) for m in (given if type(given) in (list, tuple) else [given])
    ):
        return run_study(kind(**options))
    from arithlens.studies.loaded_model import with_loaded_models

    with with_loaded_models(kind, options) as options:
        return run_study(kind(**options))


def as_call(entry: Entry) -> "Callable[..., Run]":
    """A study as one function, whose keyword arguments are its settings."""

    def call(**options: Any) -> "Run":
        return call_study(entry.settings, options)

    vars(call)["__signature__"] = signature(entry.settings).replace(return_annotation="Run")
    call.__doc__, call.__module__ = entry.settings.__doc__, "arithlens"
    call.__name__ = call.__qualname__ = entry.call or entry.folder
    return call
