"""Settings of the studies that are grids of fine-tunes."""

import re
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from arithlens.datasets.diagnostics import METHODS
from arithlens.datasets.digit_format import FORMATS
from arithlens.errors import ArithlensError
from arithlens.settings.models import model_option
from arithlens.settings.options import option
from arithlens.settings.statistics import PAPER_RULES, checked_rules
from arithlens.settings.training import (
    DIGITS,
    TRAIN_SIZES,
    DiagnosticItemSettings,
    FinetuneSettings,
    RecipeSettings,
    TrainingSettings,
    checked_rule,
)

_QUICK = {"seeds": 1}
_PAPER = {"seeds": 3, "spacing": "digits", "split": "row"}


@dataclass(frozen=True, kw_only=True)
class JobSettings(RecipeSettings):
    """What every grid has: presets, seeds, and where its jobs run."""

    section = "Grid"

    model: str = model_option("tiny")
    preset: str = option(
        "quick",
        "quick takes minutes with tiny; paper is the full protocol. Other options override it.",
        choices=("quick", "paper"),
    )
    seeds: int | None = option(
        None,
        "How many seeds, counting up from --seed. By default 1 (paper: 3).",
        within=(1, 100),
        extends=True,
    )
    jobs: int | None = option(
        None,
        "Fine-tunes to run at once. By default one per GPU, one per core for tiny on a "
        "CPU, else 1.",
        within=(1, 256),
        runtime=True,
    )

    slurm: bool = option(
        False, "Submit unfinished jobs as one Slurm array. Run again to collect them.", runtime=True
    )
    partition: str | None = option(None, "The Slurm partition.", runtime=True)
    gpus: int | None = option(
        None,
        "GPUs for each Slurm job. By default 1, or 0 with --device cpu.",
        within=(0, 64),
        runtime=True,
    )
    cores: int | None = option(
        None,
        "CPU cores for each Slurm job. By default 4 per GPU, or 1.",
        within=(1, 1024),
        runtime=True,
    )
    time: str | None = option(
        None,
        "Each Slurm job's limit: minutes, H:MM:SS or D-HH:MM:SS. By default 4:00:00.",
        runtime=True,
    )

    def __post_init__(self) -> None:
        if isinstance(self.time, int):
            self._set("time", str(self.time))
        super().__post_init__()
        if not self.slurm and {self.partition, self.gpus, self.cores, self.time} != {None}:
            raise ArithlensError("--partition, --gpus, --cores and --time need --slurm.")
        if self.time is not None and not re.fullmatch(r"(\d+-)?\d+(:\d\d?){0,2}", self.time):
            raise ArithlensError(f"--time takes minutes, H:MM:SS or D-HH:MM:SS, not {self.time!r}.")
        if self.partition is not None and not re.fullmatch(r"[\w.,+-]+", self.partition):
            raise ArithlensError(f"{self.partition!r} is not the name of a Slurm partition.")
        if self.fsdp and (self.gpus or 0) < 2:
            raise ArithlensError("--fsdp needs several GPUs in a job: give --slurm and --gpus.")


@dataclass(frozen=True, kw_only=True)
class GridSettings(JobSettings, TrainingSettings):
    presets: ClassVar[dict[str, dict[str, Any]]] = {"quick": _QUICK, "paper": _PAPER}

    def fine_tune(self, **own: Any) -> FinetuneSettings:
        """One job's settings: those that the grid shares with it, and its `own`."""
        shared = {field.name: getattr(self, field.name) for field in fields(TrainingSettings)}
        shared["overwrite"] = False
        return FinetuneSettings(**shared | own)


@dataclass(frozen=True, kw_only=True)
class _PerturbSettings(GridSettings):
    rules: tuple[str, ...] = option((), "", flag="rule")
    digits: int | None = option(None, "Digits in each operand. By default 2.", within=DIGITS)
    train_size: int | None = option(
        None, "Training pairs. By default 80%, up to 6,480.", within=TRAIN_SIZES
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rules != PAPER_RULES:
            self._set("rules", checked_rules(self.rules, self.digits))


@dataclass(frozen=True, kw_only=True)
class PerturbRulesSettings(_PerturbSettings):
    """Test whether a shifted, scaled or modular rule is harder to learn."""

    command = "perturb rules"
    presets: ClassVar = {
        "quick": _QUICK | {"rules": PAPER_RULES},
        "paper": _PAPER | {"rules": PAPER_RULES},
    }

    rules: tuple[str, ...] = option(
        (), "A rule; its plain form is added. By default, the paper's 14.", flag="rule"
    )
    format: str | None = option(
        None, "How the prompt is worded. By default plain.", choices=FORMATS
    )


@dataclass(frozen=True, kw_only=True)
class PerturbFormatsSettings(_PerturbSettings):
    """Test whether the wording of the prompt changes what is learnt."""

    command = "perturb formats"

    rules: tuple[str, ...] = option(("a+b", "a*b"), "A rule.", flag="rule")
    formats: tuple[str, ...] = option(
        FORMATS, "A format; natural is added, to compare with.", choices=FORMATS, flag="format"
    )


@dataclass(frozen=True, kw_only=True)
class PositionsSettings(GridSettings):
    """Measure accuracy at each answer digit: the U curve."""

    command = "positions"
    presets: ClassVar = {
        "quick": _QUICK | {"train_sizes": (6480, 12960)},
        "paper": _PAPER | {"train_sizes": (6480, 12960, 32400, 64800)},
    }

    rule: str = option("a*b", "An integer expression in a and b.")
    digits: tuple[int, ...] = option((3, 4, 5), "Digits in each operand.", within=DIGITS)
    train_sizes: tuple[int, ...] = option(
        (),
        "Training pairs. By default 6480,12960 (paper: also 32400,64800).",
        within=TRAIN_SIZES,
        flag="train-size",
    )
    format: str | None = option(
        None, "How the prompt is worded. By default plain.", choices=FORMATS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for digits in self.digits:
            self._set("rule", checked_rule(self.rule, digits))


@dataclass(frozen=True, kw_only=True)
class DiagnosticsSettings(GridSettings, DiagnosticItemSettings):
    """Test whether a product and its steps teach each other.

    --diagnostic chooses the methods of multiplication. --method is the way of training.
    """

    command = "diagnostics"
    presets: ClassVar = {
        "quick": _QUICK | {"diagnostic_size": 700, "diagnostic_epochs": 30},
        "paper": _PAPER,
    }

    diagnostics: tuple[str, ...] = option(
        METHODS, "A method of multiplication.", choices=METHODS, flag="diagnostic"
    )
    diagnostic_epochs: int | None = option(
        None, "Epochs on partial products. By default 30 (paper: as --epochs).", within=(1, 10_000)
    )
    train_size: int | None = option(None, "Task pairs. By default 6,480.", within=TRAIN_SIZES)
