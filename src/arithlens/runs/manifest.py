"""run.json, a run's manifest, as it is stored."""

import json
import os
from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import Record, likely_meant

MANIFEST = "run.json"
FORMAT = 1
_REQUIRED = {"format", "command", "settings", "versions", "status"}


def has_manifest(folder: Path) -> bool:
    # `Path.exists` raises on a name that is too long, or a folder that is closed.
    return os.access(folder / MANIFEST, os.F_OK)


def read_manifest(folder: Path) -> Record:
    """The content of the folder's run.json. Raises, and says why, if the folder is not a run."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        is_newer = manifest["format"] > FORMAT
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise not_a_run(folder) from error
    if is_newer:
        raise ArithlensError(
            f"{folder} has run format {manifest['format']}, and this arithlens reads up to "
            f"{FORMAT}. Upgrade arithlens."
        )
    if not _REQUIRED.issubset(manifest):
        raise not_a_run(folder)
    return manifest


def not_a_run(folder: Path) -> ArithlensError:
    return ArithlensError(f"{folder} is not an arithlens run: {_why_not(folder)}")


def _why_not(folder: Path) -> str:
    if not folder.exists():
        return f"it does not exist.{likely_meant(folder)}"
    if folder.is_file():
        return "it is a file. Give the run's folder."
    if has_manifest(folder):
        return f"its {MANIFEST} is damaged. Restore it, or delete the folder and run it again."
    if inner := sorted(folder.glob(f"*/{MANIFEST}")):
        return f"it holds runs, such as {inner[0].parent}. Give one of those."
    return f"it has no {MANIFEST}. Give the folder that a study wrote."
