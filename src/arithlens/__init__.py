"""Probe what a language model holds, and what it says, when it does arithmetic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arithlens.errors import ArithlensError as ArithlensError
    from arithlens.evaluation.parsing import parse_answer as parse_answer
    from arithlens.experiments.sign import sign as sign
    from arithlens.hooks.activations import Activations as Activations
    from arithlens.hooks.api import capture as capture
    from arithlens.hooks.api import generate as generate
    from arithlens.hooks.api import load_model as load_model
    from arithlens.hooks.model import HookedModel as HookedModel
    from arithlens.runs.run import Run as Run

__version__ = "0.1.0"

# Imported on first use, so that `probe --help` and reading a run need no torch.
_HOMES = {
    "Activations": "hooks.activations",
    "ArithlensError": "errors",
    "HookedModel": "hooks.model",
    "Run": "runs.run",
    "capture": "hooks.api",
    "generate": "hooks.api",
    "load_model": "hooks.api",
    "parse_answer": "evaluation.parsing",
    "sign": "experiments.sign",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'arithlens' has no attribute {name!r}")
    return getattr(import_module(f"arithlens.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
