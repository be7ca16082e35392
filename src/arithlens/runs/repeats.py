"""A finished run on a model in memory, repeated.

No hash shows every change to a live model. So it is measured again, and the results decide.
"""

from pathlib import Path

import pandas as pd

from arithlens.errors import ArithlensError
from arithlens.files import write_bytes
from arithlens.runs.parts import METRICS, PREDICTIONS, SUCCESSOR
from arithlens.runs.stored import StoredRun, is_complete
from arithlens.runs.successor import discard_successor, promote_successor

# It marks a successor that must be compared with its run before it may go anywhere.
_MARK = ".repeat"


def begin_repeat(folder: Path) -> None:
    write_bytes(folder / SUCCESSOR / _MARK, b"")


def discard_unsettled_repeat(folder: Path) -> None:
    if (folder / SUCCESSOR / _MARK).exists():
        discard_successor(folder)


def settle_repeat(folder: Path, is_default_folder: bool) -> Path:
    """Compare a finished repeat with its run, and return the folder that holds its results.

    Results that differ never replace the earlier ones.
    """
    successor = folder / SUCCESSOR
    if _agree(StoredRun.open(folder), StoredRun.open(successor)):
        if is_complete(folder):
            discard_successor(folder)
        else:
            # The repeat has the same results, and also the files that the run has lost.
            (successor / _MARK).unlink()
            promote_successor(folder)
        return folder
    if not is_default_folder:
        discard_successor(folder)
        raise ArithlensError(
            f"{folder} holds a different run (the model gave other results then). Give out "
            "another folder, or pass overwrite=True to replace it."
        )
    beside = successor.rename(_free_name_beside(folder))
    (beside / _MARK).unlink()
    return beside


def _agree(earlier: StoredRun, later: StoredRun) -> bool:
    """Whether each table that the earlier run still has is the same in the later one."""
    if (earlier.path / METRICS).exists() and not _are_close(earlier.metrics, later.metrics):
        return False
    if (earlier.path / PREDICTIONS).exists():
        return _are_close(earlier.predictions, later.predictions)
    return True


def _are_close(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Whether two tables are equal up to rounding, which differs between two passes on a GPU."""
    try:
        pd.testing.assert_frame_equal(first, second, rtol=1e-4, atol=1e-5)
    except AssertionError:
        return False
    return True


def _free_name_beside(folder: Path) -> Path:
    number = 2
    while folder.with_name(f"{folder.name}-{number}").exists():
        number += 1
    return folder.with_name(f"{folder.name}-{number}")
