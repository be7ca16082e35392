"""Reading a run folder."""

import csv
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load_file

from arithlens.errors import ArithlensError
from arithlens.files import Record, user_path
from arithlens.runs.integrity import cut_short, is_cut_short
from arithlens.runs.manifest import has_manifest, read_manifest
from arithlens.runs.migrations import current_metrics, read_info
from arithlens.runs.parts import METRICS, PREDICTIONS, stored_files
from arithlens.runs.tables import read_metrics, read_predictions


@dataclass(frozen=True)
class StoredRun:
    """The data in a run's folder."""

    path: Path
    info: Record = field(repr=False)
    """The content of run.json."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        folder = user_path(path)
        return cls(folder, read_info(folder))

    @property
    def models(self) -> list[Record]:
        """What identifies each model that the run used."""
        return self.info["models"]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row per figure: metric, value, low, high, n and its conditions."""
        with self._reading(METRICS) as file:
            return current_metrics(read_metrics(file, self.info.get("numbers")), self.info)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row per prompt."""
        with self._reading(PREDICTIONS) as file:
            return read_predictions(file)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        """Yield the path of one of the run's tables, and explain any failure to read it."""
        file = self.path / name
        if not file.exists():
            raise ArithlensError(
                f"{self.path} has no {name}; its status is {self.info['status']!r}. "
                "Run its command again to finish it."
            )
        require_not_replaced(self)
        require_whole(self, file)
        try:
            yield file
        except (ValueError, LookupError, csv.Error) as error:
            raise ArithlensError(
                f"{file} is damaged, or was saved in another form (by a spreadsheet, perhaps): "
                f"{str(error)[:200]}. Restore it, or delete it and run the command again."
            ) from error


def saved_arrays(run: StoredRun, name: str) -> dict[str, NDArray]:
    """What `RunWriter.save` stored under `name`; nothing if the run has no such file."""
    file = run.path / f"{name}.safetensors"
    if not file.exists():
        return {}
    require_not_replaced(run)
    require_whole(run, file)
    return load_file(file)


def is_complete(folder: Path) -> bool:
    """Whether `folder` holds a finished run, with all its files."""
    # This is asked of every job of a grid, and opening a missing one would search for a near name.
    if not has_manifest(folder):
        return False
    try:
        info = read_info(folder)
    except ArithlensError:
        return False
    return info["status"] == "complete" and all((folder / name).exists() for name in info["files"])


def require_not_replaced(run: StoredRun) -> None:
    """Raise if another run has taken this one's folder since it was opened."""
    if read_manifest(run.path).get("id") != run.info.get("id"):
        raise ArithlensError(
            f"The run in {run.path} has been replaced since this one was opened. For the new one, "
            "use Run.open(run.path)."
        )


def require_whole(run: StoredRun, part: Path | None = None) -> None:
    """Raise if one of the run's files, or of those in `part`, was cut short."""
    # Sizes are recorded when a run finishes.
    sizes = run.info.get("sizes", {})
    for file in stored_files(run.path):
        if part is not None and part not in (file, file.parent):
            continue
        name = file.relative_to(run.path).as_posix()
        if not is_cut_short(file, sizes.get(name)):
            continue
        if name in (METRICS, PREDICTIONS):
            raise cut_short(file, "delete it and run its command again")
        raise cut_short(file, "repeat the run with --overwrite")
