"""Claiming a run folder: starting, resuming or refusing, and marking it complete."""

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors.numpy import save

from arithlens.errors import ArithlensError
from arithlens.files import PARTIAL_SUFFIX, Record, write_bytes, write_json
from arithlens.progress import note
from arithlens.runs.corrections import is_outdated
from arithlens.runs.parts import MANIFEST, SUCCESSOR, parts_in, stored_files
from arithlens.runs.repeats import settle_repeat
from arithlens.runs.resuming import Identities, has_same_extent, refuse_changes, working_folder
from arithlens.runs.stored import FORMAT, StoredRun, require_whole
from arithlens.runs.successor import discard_successor, promote_successor, refuse_to_replace_inputs
from arithlens.settings.base import Settings
from arithlens.version import VERSION

_LOCK = ".lock"
# In a successor that is only to be compared with its run, and never to replace it.
_REPEAT = ".repeat"
_LIBRARIES = ("torch", "transformers", "transformer_lens", "peft", "scikit-learn")


class RunWriter:
    def __init__(self, path: Path, info: Record):
        self.path = path
        self.info = info

    def record(self, **entries: Any) -> None:
        self.info.update(entries)
        write_json(self.path / MANIFEST, self.info)

    def save(self, name: str, **arrays: NDArray) -> None:
        """Store `arrays` in NAME.safetensors, as a part of the run."""
        content = save({key: np.ascontiguousarray(array) for key, array in arrays.items()})
        self.keep(f"{name}.safetensors", content)

    def keep(self, file: str, content: bytes) -> None:
        # Listed first, so that the file is never there without being known as the run's.
        self.record(saved=sorted({*self.info.get("saved", ()), file}))
        write_bytes(self.path / file, content)

    def finish(self, status: str) -> None:
        parts = [*parts_in(self.path), *self.path.glob("figures/*"), *self.path.glob("model/*")]
        names = sorted(part.relative_to(self.path).as_posix() for part in parts)
        sizes = {
            file.relative_to(self.path).as_posix(): file.stat().st_size
            for file in stored_files(self.path)
        }
        del self.info["status"]
        self.record(files=names, sizes=sizes, status=status)


def is_complete(path: Path) -> bool:
    """Whether `path` holds a finished run, with all its files."""
    # Asked of every job of a grid, and `Run.open` would search for what was meant instead.
    if not os.access(path / MANIFEST, os.F_OK):
        return False
    try:
        info = StoredRun.open(path).info
    except ArithlensError:
        return False
    return info["status"] == "complete" and all((path / name).exists() for name in info["files"])


@contextmanager
def claim(settings: Settings, models: Identities, is_live: bool = False) -> Iterator[RunWriter]:
    """Hold the folder of `settings` against other processes, for a new or a resumed run.

    A run that is overwritten or outdated stays as it is until its successor is complete. Nothing
    is taken over from an earlier run if the model `is_live`, and the user may have changed it.
    """
    folder = settings.folder()
    _refuse_foreign(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if (folder / SUCCESSOR / _REPEAT).exists():
            discard_successor(folder)
        promote_successor(folder)
        path = working_folder(settings, models)
        is_repeat = False
        if path == folder and is_complete(folder) and not settings.overwrite:
            earlier = StoredRun.open(folder)
            # A named model is not the one that a user held, even with the same weights.
            was_live = _in_memory(earlier.models) and not _in_memory(models)
            if is_live or was_live or is_outdated(earlier.info):
                refuse_changes(earlier, settings, models)
                is_repeat = not is_outdated(earlier.info)
                path = _new_successor(earlier, is_repeat)
        elif path != folder and not settings.overwrite:
            note(f"Resuming an earlier --overwrite, which will replace the run in {folder}.")
        if path != folder:
            StoredRun.open(folder)  # What only looks like a run is not replaced.
            used = [model[key] for model in models for key in ("name", "location")]
            refuse_to_replace_inputs(folder, used, "model")
            refuse_to_replace_inputs(folder, settings.input_paths(), "input")
        if settings.overwrite:
            discard_successor(folder)
        writer = _start(path, settings, models, is_live)
        try:
            yield writer
        except Exception:
            # Nothing there could be resumed.
            if path != folder and (writer.info["status"] == "diverged" or not parts_in(path)):
                discard_successor(folder)
            raise
        if is_repeat:
            writer.path = settle_repeat(folder, settings.out is None)
            (writer.path / _REPEAT).unlink(missing_ok=True)
        elif writer.info["status"] == "complete":
            promote_successor(folder)
            writer.path = folder


def _in_memory(models: Identities) -> bool:
    return any(model.get("in_memory") for model in models)


def _new_successor(earlier: StoredRun, is_repeat: bool) -> Path:
    discard_successor(earlier.path)
    successor = earlier.path / SUCCESSOR
    if is_repeat:
        write_bytes(successor / _REPEAT, b"")
    else:
        note(
            f"arithlens {earlier.info['versions']['arithlens']} made the run in {earlier.path}, "
            "whose scores have since been corrected. It stays until it has been measured again."
        )
    return successor


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock: FileLock = FileLock(path / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ArithlensError(
            f"Another command is writing {path}. Wait for it, or give --out another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def outlook(settings: Settings) -> str:
    """What the command would do with its folder, as far as that is known without its model."""
    folder = settings.folder()
    try:
        _refuse_foreign(folder)
        if not parts_in(folder):
            return f"It would write {folder}."
        if settings.overwrite:
            refuse_to_replace_inputs(folder, settings.input_paths(), "input")
            return f"It would replace the run in {folder}, once the new one is complete."
        path = working_folder(settings)
        refuse_changes(StoredRun.open(path), settings)
    except ArithlensError as error:
        return f"It would be refused. {error}"
    if is_complete(path) and is_outdated(StoredRun.open(path).info):
        return f"It would measure the run in {folder} again, as its scores have been corrected."
    done = sum(map(is_complete, path.glob("jobs/*")))
    jobs = f" It holds {done} finished job{'s' * (done > 1)}." * bool(done)
    if path != folder:
        return f"It would resume an earlier --overwrite, then replace the run in {folder}.{jobs}"
    return f"It would resume {folder}, and skip whatever is done there already.{jobs}"


def _refuse_foreign(path: Path) -> None:
    if path.is_file() or (not (path / MANIFEST).exists() and _has_foreign_files(path)):
        raise ArithlensError(
            f"{path} is not a run, so it is left alone. Give --out a new or empty folder."
        )


def _has_foreign_files(path: Path) -> bool:
    return path.is_dir() and any(
        entry.name not in (_LOCK, ".DS_Store") and entry.suffix != PARTIAL_SUFFIX
        for entry in path.iterdir()
    )


def _start(path: Path, settings: Settings, models: Identities, is_live: bool) -> RunWriter:
    kept = {}
    earlier = StoredRun.open(path) if (path / MANIFEST).exists() else None
    if earlier and parts_in(path):
        refuse_changes(earlier, settings, models)
        for run in (earlier, *map(StoredRun.open, filter(is_complete, path.glob("jobs/*")))):
            require_whole(run)
        if has_same_extent(earlier, settings) and is_complete(path):
            return RunWriter(path, earlier.info)
        if is_live:
            shutil.rmtree(path / "checkpoints", ignore_errors=True)
        # Its tables stay until new ones replace them, and are read with these details.
        kept = {k: v for k, v in earlier.info.items() if k not in ("status", "sizes")}
    for abandoned in path.glob(f".*{PARTIAL_SUFFIX}"):
        abandoned.unlink()
    writer = RunWriter(path, kept)
    writer.record(
        format=FORMAT,
        id=uuid4().hex,
        command=settings.command,
        command_line=settings.command_line(),
        settings=settings.as_json(),
        model=models[0] if models else None,
        models=models,
        inputs=settings.input_hashes(),
        versions={"python": platform.python_version(), "arithlens": VERSION}
        | {name: metadata.version(name) for name in _LIBRARIES},
        hardware={"platform": platform.platform(), "cores": os.cpu_count()},
        status="running",
    )
    return writer
