"""Replacing a run: its successor is made inside its folder, and moves up once it is complete."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import user_path, write_json, write_text
from arithlens.runs.parts import PARTS, SUCCESSOR
from arithlens.runs.run import MANIFEST, Run


def refuse_to_replace_inputs(folder: Path, inputs: Iterable[str], what: str) -> None:
    run = folder.resolve()
    for name in inputs:
        path = user_path(name)
        # A link in the run is deleted with it, wherever it leads.
        places = {path.resolve(), *(up.resolve() / path.relative_to(up) for up in path.parents)}
        is_inside = any(p.is_relative_to(run / n) for p in places for n in (*PARTS, SUCCESSOR))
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
    info = Run.open(successor).info
    if info["status"] != "complete":
        return None
    for manifest in successor.glob(f"jobs/*/{MANIFEST}"):
        # A job that goes on from another names that one's folder.
        inside = json.dumps(f"{SUCCESSOR}{os.sep}")[1:-1]
        write_text(manifest, manifest.read_text(encoding="utf-8").replace(inside, ""))
    write_json(folder / MANIFEST, info | {"status": "running"})
    replaced = successor / "replaced"
    replaced.mkdir(exist_ok=True)
    for name in PARTS:
        is_coming = (successor / name).exists()
        if os.path.lexists(folder / name) and (is_coming or name not in info["files"]):
            (folder / name).rename(replaced / name)
        if is_coming:
            (successor / name).rename(folder / name)
    (successor / MANIFEST).replace(folder / MANIFEST)
    return discard_successor(folder)
