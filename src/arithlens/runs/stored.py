"""Reading a run folder."""

import csv
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load_file

from arithlens.errors import ArithlensError
from arithlens.files import Record, likely_meant, user_path
from arithlens.runs.integrity import cut_short, is_cut_short
from arithlens.runs.parts import MANIFEST, stored_files
from arithlens.runs.tables import read_metrics, read_predictions

FORMAT = 1


@dataclass(frozen=True)
class StoredRun:
    """The data in a run's folder."""

    path: Path
    info: Record = field(repr=False)
    """The content of run.json."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        folder = user_path(path)
        try:
            info = json.loads((folder / MANIFEST).read_bytes())
            if info["format"] > FORMAT:
                raise ArithlensError(
                    f"{folder} has run format {info['format']}, and this arithlens reads up to "
                    f"{FORMAT}. Upgrade arithlens."
                )
            info["command"], info["settings"], info["status"]
        except ArithlensError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ArithlensError(f"{folder} is not an arithlens run: {_why_not(folder)}") from error
        return cls(folder, info)

    @property
    def models(self) -> list[Record]:
        """What identifies each model that the run used."""
        return self.info.get("models") or [model for model in [self.info.get("model")] if model]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row per figure: metric, value, low, high, n and its conditions."""
        return self._read("metrics.csv", partial(read_metrics, numbers=self.info.get("numbers")))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row per prompt."""
        return self._read("predictions.jsonl", read_predictions)

    def _read(self, name: str, reader: Callable[[Path], pd.DataFrame]) -> pd.DataFrame:
        if not (self.path / name).exists():
            raise ArithlensError(
                f"{self.path} has no {name}; its status is {self.info['status']!r}. "
                "Run its command again to finish it."
            )
        require_not_replaced(self)
        require_whole(self, self.path / name)
        try:
            return reader(self.path / name)
        except (ValueError, LookupError, csv.Error) as error:
            raise ArithlensError(
                f"{self.path / name} is damaged, or was saved in another form (by a spreadsheet, "
                f"perhaps): {str(error)[:200]}. Restore it, or delete it and run the command again."
            ) from error


def saved_arrays(run: StoredRun, name: str) -> dict[str, NDArray]:
    """What `RunWriter.save` stored under `name`; nothing if the run has no such file."""
    file = run.path / f"{name}.safetensors"
    if not file.exists():
        return {}
    require_not_replaced(run)
    require_whole(run, file)
    return load_file(file)


def require_not_replaced(run: StoredRun) -> None:
    """Raise if another run has taken this one's folder since it was opened."""
    if StoredRun.open(run.path).info.get("id") != run.info.get("id"):
        raise ArithlensError(
            f"The run in {run.path} has been replaced since this one was opened. For the new one, "
            "use Run.open(run.path)."
        )


def require_whole(run: StoredRun, part: Path | None = None) -> None:
    """Raise if one of the run's files, or of those in `part`, was cut short."""
    # Runs of 0.3 and before record no sizes.
    sizes = run.info.get("sizes", {})
    for file in stored_files(run.path):
        name = file.relative_to(run.path).as_posix()
        if part in (None, file, file.parent) and is_cut_short(file, sizes.get(name)):
            is_table = name in ("metrics.csv", "predictions.jsonl")
            again = "delete it and run its command again"
            raise cut_short(file, again if is_table else "repeat the run with --overwrite")


def _why_not(folder: Path) -> str:
    if not folder.exists():
        return f"it does not exist.{likely_meant(folder)}"
    if folder.is_file():
        return "it is a file. Give the run's folder."
    if (folder / MANIFEST).exists():
        return f"its {MANIFEST} is damaged. Restore it, or delete the folder and run it again."
    if inner := sorted(folder.glob(f"*/{MANIFEST}")):
        return f"it holds runs, such as {inner[0].parent}. Give one of those."
    return f"it has no {MANIFEST}. Give the folder that a study wrote."
