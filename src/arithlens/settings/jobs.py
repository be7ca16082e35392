"""Settings of a grid of fine-tunes: its presets and seeds, and where its jobs run."""

import re
from dataclasses import dataclass

from arithlens.errors import ArithlensError
from arithlens.settings.models import model_option
from arithlens.settings.options import option
from arithlens.settings.training import RecipeSettings


@dataclass(frozen=True, kw_only=True)
class JobSettings(RecipeSettings):
    """What every grid has: seeds, and where its jobs run."""

    section = "Grid"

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
        slurm_options = (self.partition, self.gpus, self.cores, self.time)
        if not self.slurm and any(value is not None for value in slurm_options):
            raise ArithlensError("--partition, --gpus, --cores and --time need --slurm.")
        if self.time is not None and not re.fullmatch(r"(\d+-)?\d+(:\d\d?){0,2}", self.time):
            raise ArithlensError(f"--time takes minutes, H:MM:SS or D-HH:MM:SS, not {self.time!r}.")
        if self.partition is not None and not re.fullmatch(r"[\w.,+-]+", self.partition):
            raise ArithlensError(f"{self.partition!r} is not the name of a Slurm partition.")
        if self.is_grid and self.fsdp and (self.gpus or 0) < 2:
            raise ArithlensError("--fsdp needs several GPUs in a job: give --slurm and --gpus.")

    @property
    def is_grid(self) -> bool:
        """Whether the training is done by jobs, each with a run of its own."""
        return True


@dataclass(frozen=True, kw_only=True)
class PresetSettings(JobSettings):
    """A grid whose sizes come from a preset."""

    section = "Grid"

    model: str = model_option("tiny")
    preset: str = option(
        "quick",
        "quick takes minutes with tiny; paper is the full protocol. Other options override it.",
        choices=("quick", "paper"),
    )
