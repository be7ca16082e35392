"""The size of the cache, and clearing it."""

import re
from pathlib import Path

import psutil

from arithlens.files import cache_folder

KINDS = ("activations", "generations", "hashes", "offload")
# ARITHLENS_CACHE may name a folder that holds other things too, so only our own names count.
_OURS = re.compile(r"\.?[0-9a-f]{32}(\.safetensors|\.lock)?(\.[0-9a-f]{8}\.partial)?")


def cached_files(kind: str) -> list[Path]:
    if kind == "offload":
        # Those of a running command are its model's weights.
        found = cache_folder().glob("offload/arithlens-[0-9]*-*/*.safetensors")
        return [
            path for path in found if not psutil.pid_exists(int(path.parent.name.split("-")[1]))
        ]
    found = cache_folder().glob(f"{kind}/*")
    return [path for path in found if _OURS.fullmatch(path.name) and path.is_file()]
