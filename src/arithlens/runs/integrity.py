"""Noticing that a stored file was cut short, as an interrupted copy or a full disk leaves it."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from arithlens.errors import ArithlensError

_OF_A_MODEL = ("*model*.safetensors", "*config.json", "tokenizer.json", "*.index.json")


def is_cut_short(file: Path, size: int | None = None) -> bool:
    """Whether a file has lost its end. `size` is what it had when written, if that is known.

    Tensors and JSON show the damage themselves.
    """
    try:
        if file.suffix == ".safetensors":
            with safe_open(file, "numpy"):
                return False
        if size is not None and file.stat().st_size >= size:
            return False
        if file.suffix == ".json":
            json.loads(file.read_bytes())
            return False
    except (SafetensorError, ValueError):
        return True
    return size is not None


def cut_short(file: Path, cure: str) -> ArithlensError:
    return ArithlensError(
        f"{file} is damaged or incomplete: it was cut short, or saved in another form. "
        f"Restore it, or {cure}."
    )


def require_whole_model(folder: Path) -> None:
    files: list[Path] = []
    for pattern in _OF_A_MODEL:
        files += folder.glob(pattern)
    for file in sorted(files):
        if file.is_file() and is_cut_short(file):
            raise cut_short(file, "save or download the model again")
