"""Settings that check themselves when built, and know their own command line."""

import math
import numbers
import os
import re
import shlex
import types
from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, get_args, get_origin

from arithlens.errors import ArithlensError
from arithlens.files import content_key
from arithlens.settings.amounts import parse_bytes


@dataclass(frozen=True)
class Option:
    help: str
    choices: tuple[str, ...] = ()
    within: tuple[float, float] | None = None
    flag: str | None = None
    """The command-line name, where it is not the field's."""
    positional: bool = False
    whole: bool = False
    """Each value of this list is free text, in which a comma is only a comma."""
    extends: bool = False
    """Only adds to a run or takes from it, so the run's finished work is reused."""
    runtime: bool = False
    """Changes how a study runs but not its results, so it may differ when resuming."""


def option(default: Any, help: str, **details: Any) -> Any:
    return field(default=default, metadata={"option": Option(help, **details)})


@dataclass(frozen=True)
class Setting:
    """One field of a settings class."""

    name: str
    default: Any
    kind: type
    is_list: bool
    option: Option

    @classmethod
    def of(cls, declared: Field[Any]) -> "Setting":
        kind: Any = declared.type
        if isinstance(kind, types.UnionType):
            kind = get_args(kind)[0]
        is_list = get_origin(kind) is tuple
        kind = get_args(kind)[0] if is_list else kind
        return cls(declared.name, declared.default, kind, is_list, declared.metadata["option"])

    @property
    def flag(self) -> str:
        return "--" + (self.option.flag or self.name.replace("_", "-"))

    def checked(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        if not self.is_list:
            return self._checked_item(value)
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        checked = tuple(dict.fromkeys(map(self._checked_item, items)))
        if not checked and self.default:
            raise ArithlensError(f"{self.flag} needs at least one value.")
        return checked or self.default

    def _checked_item(self, value: Any) -> Any:
        kinds: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, bool: bool}
        if not isinstance(value, kinds.get(self.kind, str | os.PathLike)):
            raise ArithlensError(f"{self.flag} takes a {self.kind.__name__}, not {value!r}.")
        value = self.kind(value)
        if self.option.choices and value not in self.option.choices:
            choices = ", ".join(self.option.choices)
            raise ArithlensError(f"{self.flag} must be one of {choices}, not {value!r}.")
        low, high = self.option.within or (-math.inf, math.inf)
        if self.option.within and not low <= value <= high:
            raise ArithlensError(f"{self.flag} must be from {low:,} to {high:,}, not {value:,}.")
        return value


@dataclass(frozen=True, kw_only=True)
class Settings:
    command: ClassVar[str]

    out: Path | str | None = option(
        None, "The run folder. By default, one under runs/ named for the settings.", runtime=True
    )
    overwrite: bool = option(False, "Replace the run in that folder.", runtime=True)

    def __post_init__(self) -> None:
        for setting in self.described():
            self._set(setting.name, setting.checked(getattr(self, setting.name)))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def described(cls) -> list[Setting]:
        return [Setting.of(declared) for declared in fields(cls)]

    def as_json(self) -> dict[str, Any]:
        values = {s.name: getattr(self, s.name) for s in self.described()}
        del values["out"], values["overwrite"]
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    def input_hashes(self) -> dict[str, str]:
        """A content hash for each file that the study reads."""
        return {}

    def chosen(self) -> list[tuple[Setting, Any]]:
        """The settings that bear on results and are not at their defaults."""
        values = [(s, getattr(self, s.name)) for s in self.described() if not s.option.runtime]
        return [(setting, value) for setting, value in values if value != setting.default]

    def command_line(self) -> str:
        words = ["probe", *self.command.split()]
        for setting, value in self.chosen():
            if setting.option.positional:
                words.insert(2, f"./{value}" if value.startswith("-") else value)
            elif setting.kind is bool:
                words.append(setting.flag if value else "--no-" + setting.flag[2:])
            else:
                for item in value if setting.is_list else [value]:
                    words += [setting.flag, str(item)]
        return shlex.join(words)

    def folder(self) -> Path:
        if self.out is not None:
            return Path(self.out).expanduser()
        models = getattr(self, "model", ())
        words = [*self.command.split(), *([models] if isinstance(models, str) else models)]
        for setting, value in self.chosen():
            if setting.name != "model" and not setting.option.extends:
                shown = value if setting.is_list else [] if value is True else [value]
                words += [setting.flag[2:], *map(str, shown)]
        name = "-".join(filter(None, words))
        readable = re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-")[:60].rstrip("-")
        return Path("runs") / (name if readable == name else f"{readable}-{content_key(name)[:6]}")


SEEDS = (0, 2**31 - 1)


@dataclass(frozen=True, kw_only=True)
class _OneModel(Settings):
    model: str = option(
        "smollm2-135m",
        "A short name, a hub id, a model or adapter folder, a fine-tuning run, or tiny.",
    )


@dataclass(frozen=True, kw_only=True)
class LoadSettings(Settings):
    revision: str | None = option(None, "A branch, tag or commit on the Hub.")
    device: str = option("auto", "auto, cpu, mps, cuda or cuda:N.", runtime=True)
    dtype: str = option(
        "auto", "Precision of the weights.", choices=("auto", "float32", "bfloat16", "float16")
    )
    trust_remote_code: bool = option(False, "Let the model run its own Python code.", runtime=True)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(LoadSettings, _OneModel):
    pass


@dataclass(frozen=True, kw_only=True)
class OffloadSettings(LoadSettings):
    """For studies that only read a model, which then need not fit in memory."""

    max_memory: str | None = option(
        None,
        "Most memory to use on each device, such as 8GB. Weights that do not fit stay on disk.",
        runtime=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_memory is not None:
            parse_bytes(str(self.max_memory))


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(OffloadSettings, _OneModel):
    pass
