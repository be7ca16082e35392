"""The size of the cache, and clearing it."""

import re
from pathlib import Path

import psutil

from arithlens.files import cache_folder

KINDS = ("activations", "generations", "hashes", "offload")
# ARITHLENS_CACHE may name a folder that holds other things too, so only our own names count.
_OURS = re.compile(r"\.?[0-9a-f]{32}(\.safetensors|\.lock)?(\.[0-9a-f]{8}\.partial)?")


def cached_files(kind: str) -> list[Path]:
    """The files of one kind that may be deleted."""
    if kind == "offload":
        weights = cache_folder().glob("offload/arithlens-[0-9]*-*/*.safetensors")
        return [path for path in weights if not _is_in_use(path.parent)]
    paths = cache_folder().glob(f"{kind}/*")
    return [path for path in paths if _OURS.fullmatch(path.name) and path.is_file()]


def _is_in_use(offload_folder: Path) -> bool:
    """Whether the process that it is named for still runs, with its model's weights in there."""
    process_id = int(offload_folder.name.split("-")[1])
    return psutil.pid_exists(process_id)
