"""Replacing a run: its successor is made inside its folder, and moves up once it is complete."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import user_path, write_bytes, write_json
from arithlens.runs.parts import MANIFEST, SUCCESSOR, part_names
from arithlens.runs.stored import StoredRun


def refuse_to_replace_inputs(folder: Path, inputs: Iterable[str], what: str) -> None:
    run = folder.resolve()
    for name in inputs:
        path = user_path(name)
        # A link in the run is deleted with it, wherever it leads.
        places = {path.resolve(), *(up.resolve() / path.relative_to(up) for up in path.parents)}
        is_inside = any(
            p.is_relative_to(run / n) for p in places for n in (*part_names(run), SUCCESSOR)
        )
        if path.exists() and (is_inside or places & {run, run / MANIFEST}):
            raise ArithlensError(
                f"--overwrite would delete the {what} in {name}. Give --out another folder."
            )


def discard_successor(folder: Path) -> None:
    shutil.rmtree(folder / SUCCESSOR, ignore_errors=True)


def promote_successor(folder: Path) -> None:
    """Put a complete successor in its run's place. If interrupted, calling again finishes it."""
    successor = folder / SUCCESSOR
    if not (successor / MANIFEST).exists():
        return discard_successor(folder)
    try:
        info = StoredRun.open(successor).info
    except ArithlensError:
        return None  # Resuming it names the damage, and --overwrite discards it.
    if info["status"] != "complete":
        return None
    for job in successor.glob("jobs/*/"):
        _rename_parent(job)
    names = part_names(folder, successor)
    # The old run's saved files stay listed until they are gone, in case this is interrupted.
    write_json(folder / MANIFEST, info | {"status": "running", "saved": names})
    replaced = successor / "replaced"
    replaced.mkdir(exist_ok=True)
    for name in names:
        is_coming = (successor / name).exists()
        if os.path.lexists(folder / name) and (is_coming or name not in info["files"]):
            (folder / name).rename(replaced / name)
        if is_coming:
            (successor / name).rename(folder / name)
    (successor / MANIFEST).replace(folder / MANIFEST)
    return discard_successor(folder)


def _rename_parent(job: Path) -> None:
    """A job that went on from another names that one's folder, which is about to move."""
    inside = f"{SUCCESSOR}{os.sep}"
    written = json.dumps(StoredRun.open(job).info)
    info = json.loads(written.replace(json.dumps(inside)[1:-1], ""))
    metrics = (job / "metrics.csv").read_bytes().replace(inside.encode(), b"")
    info["sizes"]["metrics.csv"] = len(metrics)
    write_json(job / MANIFEST, info)
    write_bytes(job / "metrics.csv", metrics)
