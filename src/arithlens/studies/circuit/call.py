"""`arithlens.circuit`, the Python call."""

from collections.abc import Callable
from os import PathLike
from typing import Any
from uuid import uuid4

import pandas as pd

from arithlens.datasets.pair_table import pairs_in
from arithlens.errors import ArithlensError
from arithlens.settings.in_memory import InMemory
from arithlens.studies.calls import call_study
from arithlens.studies.circuit.settings import COLUMN_OPTIONS, CircuitSettings
from arithlens.studies.run import Run


def circuit(
    task: pd.DataFrame | str | PathLike[str],
    *,
    readout: Callable[..., Any] | None = None,
    **settings: Any,
) -> Run:
    """Find the heads, MLPs and neurons that carry a behaviour.

    `task` is what `probe circuit` takes, or a DataFrame with a file's columns. `settings` are that
    command's options, and `model` may be one from `load_model`. `readout` maps [row, vocabulary]
    logits to one number for each row. If it takes a second argument, that is the pair's own row.
    """
    if readout is not None:
        if not callable(readout):
            raise ArithlensError(f"readout is a function of the logits, not {readout!r:.80}.")
        # A function cannot be hashed, so no run with one is taken for another.
        settings["readout"] = InMemory.of(readout, "function", uuid4().hex)
    if isinstance(task, pd.DataFrame):
        task = _as_task(task, settings)
    elif not isinstance(task, str | PathLike):
        raise ArithlensError(
            "The task is a DataFrame, a file, a rule, sign or greater-than, not a "
            f"{type(task).__name__}."
        )
    return call_study(CircuitSettings, settings | {"task": task})


def _as_task(frame: pd.DataFrame, settings: dict[str, Any]) -> InMemory:
    # Settings for a table that is not yet read check the names of its columns.
    options = {name: settings[name] for name in (*COLUMN_OPTIONS, "readout") if name in settings}
    columns = CircuitSettings(task=InMemory.of(frame, "table", ""), **options).columns
    table = pairs_in(frame, columns)
    return InMemory.of(table, "table", table.key)
