"""Replacing a run: its successor is made inside its folder, and moves up once it is complete."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import Record, user_path, write_bytes, write_json
from arithlens.runs.manifest import MANIFEST, has_manifest, read_manifest
from arithlens.runs.parts import METRICS, SUCCESSOR, inner_runs, part_names


def refuse_to_replace_inputs(folder: Path, inputs: Iterable[str], what: str) -> None:
    """Raise if replacing the folder's run would delete one of `inputs`."""
    for name in inputs:
        if _goes_with_run(user_path(name), folder.resolve()):
            raise ArithlensError(
                f"--overwrite would delete the {what} in {name}. Give --out another folder."
            )


def _goes_with_run(path: Path, run: Path) -> bool:
    if not path.exists():
        return False
    # A link in the run is deleted with it, wherever it leads. So each link on the way counts.
    places = {path.resolve()}
    for parent in path.parents:
        places.add(parent.resolve() / path.relative_to(parent))
    if run in places or run / MANIFEST in places:
        return True
    for name in (*part_names(run), SUCCESSOR):
        if any(place.is_relative_to(run / name) for place in places):
            return True
    return False


def discard_successor(folder: Path) -> None:
    shutil.rmtree(folder / SUCCESSOR, ignore_errors=True)


def promote_successor(folder: Path) -> None:
    """Put a complete successor in its run's place. If interrupted, calling again finishes it."""
    successor = folder / SUCCESSOR
    if not has_manifest(successor):
        discard_successor(folder)
        return
    try:
        manifest = read_manifest(successor)
    except ArithlensError:
        # Resuming it names the damage, and --overwrite discards it.
        return
    if manifest["status"] != "complete":
        return
    for inner_run in inner_runs(successor):
        _drop_successor_from_paths(inner_run)
    _move_parts_up(folder, manifest)
    (successor / MANIFEST).replace(folder / MANIFEST)
    discard_successor(folder)


def _move_parts_up(folder: Path, manifest: Record) -> None:
    """Put the successor's parts in the place of the run's. `manifest` is the successor's."""
    successor = folder / SUCCESSOR
    names = part_names(folder, successor)
    # The old run's saved files stay listed until they are gone, in case this is interrupted.
    write_json(folder / MANIFEST, manifest | {"status": "running", "saved": names})
    replaced = successor / "replaced"
    replaced.mkdir(exist_ok=True)
    for name in names:
        is_coming = (successor / name).exists()
        has_come = not is_coming and name in manifest["files"]
        if os.path.lexists(folder / name) and not has_come:
            (folder / name).rename(replaced / name)
        if is_coming:
            (successor / name).rename(folder / name)


def _drop_successor_from_paths(inner_run: Path) -> None:
    """A run that went on from another's model names that one's folder, which is about to move."""
    inside = f"{SUCCESSOR}{os.sep}"
    inside_as_json = json.dumps(inside).strip('"')
    manifest = json.loads(json.dumps(read_manifest(inner_run)).replace(inside_as_json, ""))
    metrics = (inner_run / METRICS).read_bytes().replace(inside.encode(), b"")
    manifest["sizes"][METRICS] = len(metrics)
    write_json(inner_run / MANIFEST, manifest)
    write_bytes(inner_run / METRICS, metrics)
