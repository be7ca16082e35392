"""`arithlens.diff`, the Python call."""

from os import PathLike
from typing import Any

import pandas as pd

from arithlens.studies.calls import call_study
from arithlens.studies.diff.settings import DiffSettings
from arithlens.studies.loaded_model import with_loaded_models
from arithlens.studies.run import Run


def diff(task: pd.DataFrame | str | PathLike[str], **settings: Any) -> Run:
    """Find what fine-tuning changed inside a model.

    `task` is what `arithlens.circuit` takes, and `settings` are the options of `probe diff`.
    `model` and `base` may be models from `load_model`, which are left as they were.
    """
    settings["task"] = DiffSettings.task_from_python(task, settings)
    base = settings.get("base")
    if isinstance(base, str | PathLike | None):
        return call_study(DiffSettings, settings)
    with with_loaded_models(DiffSettings, settings | {"model": base}) as loaded:
        return call_study(DiffSettings, settings | {"base": loaded["model"]})
