"""Failures that a user can act on, as one message and no traceback."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from arithlens.errors import ArithlensError, UnfinishedError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CLOSED = (errno.EROFS, errno.EACCES, errno.EPERM)
_INTERRUPTED = 130


@contextmanager
def explained(overwrites: bool = False) -> Iterator[None]:
    """Turn such failures into messages. `overwrites` says whether --overwrite was given."""
    caution = rerun_caution(overwrites)
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"\nInterrupted. The same command goes on from here.{caution}", err=True)
        raise SystemExit(_INTERRUPTED) from None
    except BrokenPipeError:
        raise
    except UnfinishedError as error:
        raise click.ClickException(f"{error}{caution}") from error
    except ArithlensError as error:
        raise click.ClickException(str(error)) from error
    except OSError as error:
        raise click.ClickException(_about_disk(error, caution)) from error
    except (MemoryError, RuntimeError) as error:
        # By their words: torch is not imported here, and off CUDA it raises a plain RuntimeError.
        if not re.search("MemoryError|allocate memory|out of memory", repr(error)):
            raise
        raise click.ClickException(
            "Out of memory. Use --dtype bfloat16 or a smaller model, or lower --max-memory or "
            "--batch-size where the command has them."
        ) from error


def rerun_caution(overwrites: bool) -> str:
    """What must follow any advice to run the same command again."""
    return " Leave out --overwrite then, or it starts again from nothing." if overwrites else ""


def _about_disk(error: OSError, caution: str) -> str:
    cause = f"{error.filename or 'A file'}: {error.strerror}."
    if error.errno in _FULL:
        return (
            f"{cause} Finished work is kept. Free some space, then run the same command.{caution}"
        )
    if error.errno in _CLOSED:
        return f"{cause} Check its permissions, or give --out a folder that you can write to."
    return str(error)
