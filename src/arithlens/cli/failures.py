"""Failures that a user can act on, as one message and no traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import click

from arithlens.errors import ArithlensError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CLOSED = (errno.EROFS, errno.EACCES, errno.EPERM)
_INTERRUPTED = 130


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo("\nInterrupted. The same command goes on from here.", err=True)
        raise SystemExit(_INTERRUPTED) from None
    except BrokenPipeError:
        raise
    except ArithlensError as error:
        raise click.ClickException(str(error)) from error
    except OSError as error:
        raise click.ClickException(_about_disk(error)) from error
    except (MemoryError, RuntimeError) as error:
        # By name, since torch's own is not imported here.
        if not type(error).__name__.endswith("MemoryError"):
            raise
        raise click.ClickException(
            "Out of memory. Use --dtype bfloat16 or a smaller model, or lower --max-memory or "
            "--batch-size where the command has them."
        ) from error


def _about_disk(error: OSError) -> str:
    cause = f"{error.filename or 'A file'}: {error.strerror}."
    if error.errno in _FULL:
        return f"{cause} Finished work is kept. Free some space, then run the same command."
    if error.errno in _CLOSED:
        return f"{cause} Check its permissions, or give --out a folder that you can write to."
    return str(error)
