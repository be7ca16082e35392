"""Writing a run: its manifest, tables and arrays, and at last its status."""

import os
import platform
import shutil
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from arithlens.files import PARTIAL_SUFFIX, Record, write_bytes, write_json
from arithlens.runs.manifest import FORMAT, MANIFEST, has_manifest
from arithlens.runs.parts import METRICS, PREDICTIONS, inner_runs, parts_in, stored_files
from arithlens.runs.resuming import Identities, has_same_extent, refuse_changes
from arithlens.runs.stored import StoredRun, is_complete, require_whole
from arithlens.runs.tables import write_metrics, write_predictions
from arithlens.settings.base import Settings
from arithlens.stats.metrics import Metrics
from arithlens.version import VERSION

_LIBRARIES = ("torch", "transformers", "transformer_lens", "peft", "scikit-learn")


class RunWriter:
    def __init__(self, path: Path, info: Record):
        self.path = path
        self.info = info

    def record(self, **entries: Any) -> None:
        """Add entries to run.json."""
        self.info.update(entries)
        write_json(self.path / MANIFEST, self.info)

    def save(self, name: str, **arrays: NDArray) -> None:
        """Store `arrays` in NAME.safetensors, as a part of the run."""
        content = save({key: np.ascontiguousarray(array) for key, array in arrays.items()})
        self.keep(f"{name}.safetensors", content)

    def keep(self, file: str, content: bytes) -> None:
        """Store `content` in `file`, as a part of the run."""
        # Listed first, so that the file is never there without being known as the run's.
        self.record(saved=sorted({*self.info.get("saved", ()), file}))
        write_bytes(self.path / file, content)

    def write_results(
        self, metrics: Metrics, predictions: Iterable[Record], details: Record
    ) -> None:
        """Store the two tables, and the `details` in run.json with which they are read."""
        # Any notices were about the tables that these replace.
        self.info.pop("notices", None)
        self.record(**details)
        if number_columns := write_metrics(self.path / METRICS, metrics):
            self.record(numbers=number_columns)
        write_predictions(self.path / PREDICTIONS, predictions)

    def finish(self, status: str) -> None:
        """Record which files the run has, their sizes, and its status."""
        parts = [*parts_in(self.path), *self.path.glob("figures/*"), *self.path.glob("model/*")]
        names = sorted(self._name_of(part) for part in parts)
        sizes = {self._name_of(file): file.stat().st_size for file in stored_files(self.path)}
        # So that the status is the last entry of run.json.
        del self.info["status"]
        self.record(files=names, sizes=sizes, status=status)

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def start_run(path: Path, settings: Settings, models: Identities, is_live: bool) -> RunWriter:
    """Begin a run in `path`, or go on with the one that is there. A complete one is left as it is.

    No checkpoint is taken over if the model `is_live`, since the user may have changed it.
    """
    info: Record = {}
    earlier = StoredRun.open(path) if has_manifest(path) else None
    if earlier and parts_in(path):
        refuse_changes(earlier, settings, models)
        _require_whole_with_inner_runs(earlier)
        if has_same_extent(earlier, settings) and is_complete(path):
            return RunWriter(path, earlier.info)
        if is_live:
            shutil.rmtree(path / "checkpoints", ignore_errors=True)
        # Its tables stay until new ones replace them, and are read with these details.
        info = {key: value for key, value in earlier.info.items() if key not in ("status", "sizes")}
    for abandoned in path.glob(f".*{PARTIAL_SUFFIX}"):
        abandoned.unlink()
    writer = RunWriter(path, info)
    writer.record(**_opening_entries(settings, models))
    return writer


def _require_whole_with_inner_runs(run: StoredRun) -> None:
    require_whole(run)
    for folder in inner_runs(run.path):
        if is_complete(folder):
            require_whole(StoredRun.open(folder))


def _opening_entries(settings: Settings, models: Identities) -> Record:
    """What run.json says of a run before anything is measured."""
    versions = {"python": platform.python_version(), "arithlens": VERSION}
    for library in _LIBRARIES:
        versions[library] = metadata.version(library)
    return {
        "format": FORMAT,
        "id": uuid4().hex,
        "command": settings.command,
        "command_line": settings.command_line(),
        "settings": settings.as_json(),
        "model": models[0] if models else None,
        "models": models,
        "inputs": settings.input_hashes(),
        "versions": versions,
        "hardware": {"platform": platform.platform(), "cores": os.cpu_count()},
        "status": "running",
    }
