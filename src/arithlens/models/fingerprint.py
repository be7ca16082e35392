"""A content hash of a model folder, remembered so that large weights are read once."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from arithlens.files import cache_folder, content_key, write_text

_MODEL_FILES = (".safetensors", ".bin", ".json", ".model", ".jinja", ".py")
_READERS = 8


def folder_fingerprint(folder: Path) -> str:
    files = sorted(file for file in folder.iterdir() if file.suffix in _MODEL_FILES)
    files = [file for file in files if file.is_file()]
    # One core hashes a gigabyte or two a second, and large models come in several files.
    with ThreadPoolExecutor(_READERS) as readers:
        hashes = list(readers.map(_file_hash, files))
    return content_key([(file.name, digest) for file, digest in zip(files, hashes, strict=True)])


def _file_hash(file: Path) -> str:
    status = file.stat()
    # Unlike mtime, ctime also changes when a copy keeps the old file's date.
    stamp = (str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    remembered = cache_folder() / "hashes" / content_key(stamp)
    with suppress(OSError):
        known = remembered.read_bytes()
        if len(known) == 64 and known.isalnum():
            return known.decode()
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    # Small files are quick to read, and may be rewritten within one tick of the file clock.
    if status.st_size > 2**24:
        with suppress(OSError):
            write_text(remembered, digest)
    return digest
