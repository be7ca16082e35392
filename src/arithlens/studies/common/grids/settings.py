"""Settings of the studies that are grids of fine-tunes."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from arithlens.settings.jobs import PresetSettings
from arithlens.settings.options import option
from arithlens.settings.rules import PAPER_RULES, checked_rules, digits_option
from arithlens.settings.training import TrainingSettings, train_size_option
from arithlens.studies.finetune.settings import FinetuneSettings

QUICK = {"seeds": 1}
PAPER = {"seeds": 3, "spacing": "digits", "split": "row"}


@dataclass(frozen=True, kw_only=True)
class GridSettings(PresetSettings, TrainingSettings):
    presets: ClassVar = {"quick": QUICK, "paper": PAPER}

    def fine_tune(self, **options: Any) -> FinetuneSettings:
        """One job's settings: those that the grid shares with it, and its own `options`."""
        shared = {field.name: getattr(self, field.name) for field in fields(TrainingSettings)}
        shared["overwrite"] = False
        return FinetuneSettings(**shared | options)


@dataclass(frozen=True, kw_only=True)
class PerturbSettings(GridSettings):
    rules: tuple[str, ...] = option((), "", flag="rule")
    digits: int | None = digits_option()
    train_size: int | None = train_size_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rules != PAPER_RULES:
            self._set("rules", checked_rules(self.rules, self.digits))
