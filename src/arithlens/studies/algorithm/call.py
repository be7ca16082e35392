"""`arithlens.algorithm`, the Python call."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from arithlens.studies.algorithm.settings import AlgorithmSettings
from arithlens.studies.calls import call_study
from arithlens.studies.run import Run


def algorithm(steps: str | PathLike[str] | Sequence[str | PathLike[str]], **settings: Any) -> Run:
    """Test which steps of an algorithm a model holds, needs and uses.

    `steps` is a built-in name, a file, or the assignments themselves; or a list of those, which
    are then ranked. `settings` are the options of `probe algorithm`, and `model` may be one from
    `load_model`.
    """
    return call_study(AlgorithmSettings, settings | {"steps": steps})
