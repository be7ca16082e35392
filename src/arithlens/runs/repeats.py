"""A finished run on a model in memory, repeated.

No hash shows every change to a live model. So it is measured again, and the results decide.
"""

from itertools import count
from pathlib import Path

import pandas as pd

from arithlens.errors import ArithlensError
from arithlens.runs.parts import SUCCESSOR
from arithlens.runs.stored import StoredRun
from arithlens.runs.successor import discard_successor


def settle_repeat(folder: Path, is_default_folder: bool) -> Path:
    """Where the results of the finished successor now are. The earlier run always stays."""
    successor = folder / SUCCESSOR
    if _agree(StoredRun.open(folder), StoredRun.open(successor)):
        discard_successor(folder)
        return folder
    if not is_default_folder:
        discard_successor(folder)
        raise ArithlensError(
            f"{folder} holds a different run (the model gave other results then). Give out "
            "another folder, or pass overwrite=True to replace it."
        )
    beside = (folder.with_name(f"{folder.name}-{number}") for number in count(2))
    return successor.rename(next(path for path in beside if not path.exists()))


def _agree(earlier: StoredRun, later: StoredRun) -> bool:
    """Up to rounding, which differs between two passes on a GPU."""
    try:
        for table in ("metrics", "predictions"):
            both = (getattr(run, table) for run in (earlier, later))
            pd.testing.assert_frame_equal(*both, rtol=1e-4, atol=1e-5)
    except AssertionError:
        return False
    return True
