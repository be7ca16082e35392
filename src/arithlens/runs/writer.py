"""Claiming a run folder: starting, resuming or refusing, and marking it complete."""

import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from arithlens.errors import ArithlensError
from arithlens.files import PARTIAL_SUFFIX, write_json
from arithlens.runs.run import FORMAT, MANIFEST, Run
from arithlens.settings.base import Settings

_LOCK = ".lock"
# All that a run may hold besides its manifest. Anything else in the folder is the user's.
_PARTS = (
    "metrics.csv",
    "predictions.jsonl",
    "probes.safetensors",
    "directions.safetensors",
    "tables.tex",
    "split.json",
    "history.json",
    "report.html",
    "figures",
    "model",
    "checkpoints",
    "epochs",
    "jobs",
    "slurm",
)
_LIBRARIES = ("arithlens", "torch", "transformers", "transformer_lens", "peft", "scikit-learn")


class RunWriter:
    def __init__(self, path: Path, info: dict[str, Any]):
        self.path = path
        self.info = info

    def record(self, **entries: Any) -> None:
        self.info.update(entries)
        write_json(self.path / MANIFEST, self.info)

    def finish(self, status: str) -> Run:
        parts = [self.path / name for name in _PARTS if (self.path / name).exists()]
        parts += [*self.path.glob("figures/*"), *self.path.glob("model/*")]
        names = sorted(part.relative_to(self.path).as_posix() for part in parts)
        del self.info["status"]
        self.record(files=names, status=status)
        return Run.open(self.path)


def is_complete(path: Path) -> bool:
    """Whether `path` holds a finished run, with all its files."""
    # Asked of every job of a grid, and `Run.open` would search for what was meant instead.
    if not os.access(path / MANIFEST, os.F_OK):
        return False
    try:
        info = Run.open(path).info
    except ArithlensError:
        return False
    return info["status"] == "complete" and all((path / name).exists() for name in info["files"])


@contextmanager
def claim(settings: Settings, models: list[dict[str, Any]]) -> Iterator[RunWriter]:
    """Hold the folder of `settings` against other processes, for a new or a resumed run."""
    path = settings.folder()
    _refuse_foreign(path)
    path.mkdir(parents=True, exist_ok=True)
    with locked(path):
        yield _start(path, settings, models)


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
    path = settings.folder()
    try:
        _refuse_foreign(path)
        if not any((path / name).exists() for name in _PARTS):
            return f"It would write {path}."
        if settings.overwrite:
            return f"It would replace the run in {path}."
        _refuse_changes(path, _changed_settings(Run.open(path).info, settings))
    except ArithlensError as error:
        return f"It would be refused. {error}"
    done = sum(map(is_complete, path.glob("jobs/*")))
    jobs = f" It holds {done} finished job{'s' * (done > 1)}." * bool(done)
    return f"It would resume {path}, and skip whatever is done there already.{jobs}"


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


def _refuse_changes(path: Path, changes: list[str]) -> None:
    if changes:
        raise ArithlensError(
            f"{path} holds a different run ({'; '.join(changes)}). Give --out another folder, or "
            "pass --overwrite to replace it."
        )


def _start(path: Path, settings: Settings, models: list[dict[str, Any]]) -> RunWriter:
    parts = [path / name for name in _PARTS if (path / name).exists()]
    kept = {}
    if (path / MANIFEST).exists():
        earlier = RunWriter(path, Run.open(path).info)
        if settings.overwrite:
            _clear(earlier, parts, models)
        elif parts:
            _refuse_changes(
                path,
                _changed_settings(earlier.info, settings) or _changed_models(earlier.info, models),
            )
            extents = [s.name for s in settings.described() if s.option.extends]
            same = all(earlier.info["settings"].get(n) == getattr(settings, n) for n in extents)
            if same and is_complete(path):
                return earlier
            # Its tables stay until new ones replace them, and are read with these details.
            kept = {name: value for name, value in earlier.info.items() if name != "status"}
    for abandoned in path.glob(f".*{PARTIAL_SUFFIX}"):
        abandoned.unlink()
    writer = RunWriter(path, kept)
    writer.record(
        format=FORMAT,
        command=settings.command,
        command_line=settings.command_line(),
        settings=settings.as_json(),
        model=models[0] if models else None,
        models=models,
        inputs=settings.input_hashes(),
        versions={"python": platform.python_version()}
        | {name: metadata.version(name) for name in _LIBRARIES},
        hardware={"platform": platform.platform(), "cores": os.cpu_count()},
        status="running",
    )
    return writer


def _clear(earlier: RunWriter, parts: list[Path], models: list[dict[str, Any]]) -> None:
    for needed in (model[key] for model in models for key in ("name", "location")):
        if Path(needed).exists() and Path(needed).resolve().is_relative_to(earlier.path.resolve()):
            raise ArithlensError(
                f"--overwrite would delete the model in {needed}. Give --out another folder."
            )
    earlier.record(status="running")
    for part in parts:
        if part.is_dir() and not part.is_symlink():
            shutil.rmtree(part)
        else:
            part.unlink()


def _changed_settings(info: dict[str, Any], settings: Settings) -> list[str]:
    if info["command"] != settings.command:
        return [f"made by probe {info['command']}"]
    now = settings.as_json()
    changes = []
    for setting in settings.described():
        # Models and files are known by their content, whatever name or path they go by.
        by_content = setting.name in ("model", "revision", "file")
        if by_content or setting.option.runtime or setting.option.extends:
            continue
        default = list(setting.default) if isinstance(setting.default, tuple) else setting.default
        if (before := info["settings"].get(setting.name, default)) != now[setting.name]:
            changes.append(f"{setting.flag} was {before}, now {now[setting.name]}")
    hashes = settings.input_hashes().items()
    changes += [
        f"{name} has changed" for name, content in hashes if info["inputs"][name] != content
    ]
    return changes


def _changed_models(info: dict[str, Any], models: list[dict[str, Any]]) -> list[str]:
    then = Run(Path(), info).models
    if [model["fingerprint"] for model in models] == [model["fingerprint"] for model in then]:
        return []
    return [
        f"the weights of --model differ from those of {', '.join(m['name'] for m in then)} then"
    ]
