"""Claiming a run folder, and deciding what a command does with the run that is in it.

A command writes in the folder itself, unless that could lose results. Then it writes a successor,
which either replaces the earlier run once it is complete, or is only compared with it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path

from filelock import FileLock, Timeout

from arithlens.errors import ArithlensError
from arithlens.files import PARTIAL_SUFFIX
from arithlens.progress import note
from arithlens.runs.manifest import has_manifest
from arithlens.runs.migrations import is_outdated
from arithlens.runs.parts import SUCCESSOR, inner_runs, parts_in
from arithlens.runs.repeats import begin_repeat, discard_unsettled_repeat, settle_repeat
from arithlens.runs.resuming import Identities, refuse_changes, working_folder
from arithlens.runs.stored import StoredRun, is_complete
from arithlens.runs.successor import discard_successor, promote_successor, refuse_to_replace_inputs
from arithlens.runs.writer import RunWriter, start_run
from arithlens.settings.base import Settings

_LOCK = ".lock"


class _Course(Enum):
    """What a command does with its folder."""

    IN_PLACE = auto()
    """It starts a run there, or resumes the one that is there."""
    OVERWRITE = auto()
    """It replaces the run, as the user asked."""
    RESUME_OVERWRITE = auto()
    """It goes on with a successor that the same command began."""
    CORRECT = auto()
    """It replaces a run whose scores have since been corrected."""
    REPEAT = auto()
    """It measures a live model again, and compares the results with the finished run's."""


@contextmanager
def claim(settings: Settings, models: Identities, is_live: bool = False) -> Iterator[RunWriter]:
    """Hold the folder of `settings` against other processes, and yield the writer of its run.

    A model `is_live` if the user holds it, and so may have changed it in ways that no hash shows.
    Afterwards, the writer's `path` is where the results are.
    """
    folder = settings.folder()
    _refuse_foreign(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        # An earlier command may have been interrupted as it ended.
        discard_unsettled_repeat(folder)
        promote_successor(folder)

        course = _choose_course(settings, models, is_live)
        if course is _Course.IN_PLACE:
            if settings.overwrite:
                discard_successor(folder)
            yield start_run(folder, settings, models, is_live)
            return

        _prepare_successor(course, settings, models)
        writer = start_run(folder / SUCCESSOR, settings, models, is_live)
        with _discarding_dead_successor(writer):
            yield writer
        if course is _Course.REPEAT:
            is_default_folder = settings.out is None
            writer.path = settle_repeat(folder, is_default_folder)
        elif writer.info["status"] == "complete":
            promote_successor(folder)
            writer.path = folder


def _choose_course(settings: Settings, models: Identities, is_live: bool) -> _Course:
    folder = settings.folder()
    if working_folder(settings, models) != folder:
        return _Course.OVERWRITE if settings.overwrite else _Course.RESUME_OVERWRITE
    if not parts_in(folder):
        return _Course.IN_PLACE
    earlier = StoredRun.open(folder)
    if is_outdated(earlier.info):
        return _Course.CORRECT
    # A named model is not the one that a user held, even with the same weights.
    was_live = _any_in_memory(earlier.models) and not _any_in_memory(models)
    # Even if some of its files are missing, the rest are results that must not change unasked.
    has_finished = earlier.info["status"] == "complete"
    if has_finished and (is_live or was_live):
        return _Course.REPEAT
    return _Course.IN_PLACE


def _any_in_memory(models: Identities) -> bool:
    return any(model.get("in_memory") for model in models)


def _prepare_successor(course: _Course, settings: Settings, models: Identities) -> None:
    """Check that the folder's run may have a successor, and make room for one."""
    folder = settings.folder()
    # This raises for what only looks like a run, which is never replaced.
    earlier = StoredRun.open(folder)
    if course in (_Course.CORRECT, _Course.REPEAT):
        refuse_changes(earlier, settings, models)
    for model in models:
        refuse_to_replace_inputs(folder, [model["name"], model["location"]], "model")
    refuse_to_replace_inputs(folder, settings.input_paths(), "input")

    if course is _Course.RESUME_OVERWRITE:
        note(f"Resuming an earlier --overwrite, which will replace the run in {folder}.")
        return
    discard_successor(folder)
    if course is _Course.REPEAT:
        begin_repeat(folder)
    elif course is _Course.CORRECT:
        note(
            f"arithlens {earlier.info['versions']['arithlens']} made the run in {folder}, whose "
            "scores have since been corrected. It stays until it has been measured again."
        )


@contextmanager
def _discarding_dead_successor(writer: RunWriter) -> Iterator[None]:
    """Remove a successor that fails with nothing in it that could be resumed."""
    try:
        yield
    except Exception:
        if writer.info["status"] == "diverged" or not parts_in(writer.path):
            discard_successor(writer.path.parent)
        raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other commands from writing the folder. Raises if one is writing it already."""
    lock: FileLock = FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ArithlensError(
            f"Another command is writing {folder}. Wait for it, or give --out another folder."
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
        earlier = StoredRun.open(working_folder(settings))
        refuse_changes(earlier, settings)
    except ArithlensError as error:
        return f"It would be refused. {error}"
    if is_outdated(earlier.info):
        return f"It would measure the run in {folder} again, as its scores have been corrected."
    jobs = _finished_jobs(earlier.path)
    if earlier.path != folder:
        return f"It would resume an earlier --overwrite, then replace the run in {folder}.{jobs}"
    return f"It would resume {folder}, and skip whatever is done there already.{jobs}"


def _finished_jobs(folder: Path) -> str:
    """A sentence to follow another, if the run has any."""
    finished = [job for job in inner_runs(folder) if is_complete(job)]
    if not finished:
        return ""
    noun = "job" if len(finished) == 1 else "jobs"
    return f" It holds {len(finished)} finished {noun}."


def _refuse_foreign(folder: Path) -> None:
    if folder.is_file() or (not has_manifest(folder) and _has_foreign_files(folder)):
        raise ArithlensError(
            f"{folder} is not a run, so it is left alone. Give --out a new or empty folder."
        )


def _has_foreign_files(folder: Path) -> bool:
    return folder.is_dir() and any(
        entry.name not in (_LOCK, ".DS_Store") and entry.suffix != PARTIAL_SUFFIX
        for entry in folder.iterdir()
    )
