"""Which model a study uses, and how it is loaded."""

from dataclasses import dataclass
from typing import Any

from arithlens.settings.amounts import parse_bytes
from arithlens.settings.base import Settings
from arithlens.settings.options import option

DEFAULT_MODEL = "smollm2-135m"
_MODEL = "A short name, a hub id, a model or adapter folder, a fine-tuning run, or tiny."


def model_option(default: Any = DEFAULT_MODEL, more: str = "", **details: Any) -> Any:
    return option(default, f"{_MODEL} {more}".rstrip(), compared=False, **details)


@dataclass(frozen=True, kw_only=True)
class OneModel(Settings):
    model: str = model_option()


@dataclass(frozen=True, kw_only=True)
class SourceSettings(Settings):
    section = "Loading"

    revision: str | None = option(None, "A branch, tag or commit on the Hub.", compared=False)
    trust_remote_code: bool = option(False, "Let the model run its own Python code.", runtime=True)


@dataclass(frozen=True, kw_only=True)
class LoadSettings(SourceSettings):
    section = "Loading"

    device: str = option("auto", "auto, cpu, mps, cuda or cuda:N.", runtime=True)
    dtype: str = option(
        "auto", "Precision of the weights.", choices=("auto", "float32", "bfloat16", "float16")
    )


@dataclass(frozen=True, kw_only=True)
class OffloadSettings(LoadSettings):
    """For studies that only read a model, which then need not fit in memory."""

    section = "Loading"

    max_memory: str | None = option(
        None,
        "Most memory to use on each device, such as 8GB. Weights that do not fit stay on disk.",
        check=parse_bytes,
        runtime=True,
    )


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(OffloadSettings, OneModel):
    pass
