"""The disk cache: one checksummed safetensors file per shard of prompts."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from arithlens.errors import ArithlensError
from arithlens.files import PARTIAL_SUFFIX, atomic, cache_folder, content_key, free_disk
from arithlens.settings.amounts import in_bytes

VERSION = 2


class Shard:
    """Named tensors under a key. A damaged shard counts as a missing one."""

    def __init__(self, kind: str, *key: object):
        self.path = cache_folder() / kind / f"{content_key(VERSION, *key)}.safetensors"

    def is_whole(self) -> bool:
        try:
            with safe_open(self.path, "pt") as file:
                names = file.keys()
                sums = {name: _checksum(file.get_tensor(name)) for name in names}
                metadata = file.metadata() or {}
                return sums == json.loads(metadata["checksums"])
        except (OSError, SafetensorError, KeyError, ValueError):
            return False

    def read(self, name: str) -> Tensor:
        try:
            with safe_open(self.path, "pt") as file:
                return file.get_tensor(name)
        except (OSError, SafetensorError) as error:
            raise ArithlensError(
                f"{self.path} was removed or damaged while in use. Run again to recompute it."
            ) from error

    def write(self, tensors: Mapping[str, Tensor]) -> None:
        sums = {name: _checksum(tensor) for name, tensor in tensors.items()}
        with _explained(self.path), atomic(self.path) as scratch:
            save_file(dict(tensors), scratch, {"checksums": json.dumps(sums)})

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Wait for any other process that is computing this shard, then hold it."""
        lock: FileLock = FileLock(self.path.with_suffix(".lock"))
        with _explained(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            for abandoned in self.path.parent.glob(f".{self.path.name}.*{PARTIAL_SUFFIX}"):
                abandoned.unlink()
            yield
        finally:
            lock.release()


def require_cache_room(size: int) -> None:
    free = free_disk(cache_folder())
    if size > free:
        raise ArithlensError(
            f"These activations take {in_bytes(size)} in {cache_folder()}, and {in_bytes(free)} of "
            "disk is free. Run probe cache --clear, or set ARITHLENS_CACHE to a larger disk."
        )


def _checksum(tensor: Tensor) -> list[object]:
    content = tensor.contiguous().view(torch.uint8).numpy()
    return [str(tensor.dtype), list(tensor.shape), zlib.crc32(content.data)]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn a failure to write the shard at `path` into an error that says what to do."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise ArithlensError(
            f"Cannot write to the cache in {path.parents[1]}: {error}. Free some space, or set "
            "ARITHLENS_CACHE to another folder."
        ) from error
