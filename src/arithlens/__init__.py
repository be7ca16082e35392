"""Probe what a language model holds, and what it says, when it does arithmetic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from arithlens.version import VERSION

if TYPE_CHECKING:
    from arithlens.errors import ArithlensError as ArithlensError
    from arithlens.evaluation.parsing import parse_answer as parse_answer
    from arithlens.experiments.addition import addition as addition
    from arithlens.experiments.apply import apply_probe as apply_probe
    from arithlens.experiments.custom import custom as custom
    from arithlens.experiments.diagnostics import diagnostics as diagnostics
    from arithlens.experiments.entropy import entropy as entropy
    from arithlens.experiments.eval import evaluate as evaluate
    from arithlens.experiments.finetune import finetune as finetune
    from arithlens.experiments.lens import lens as lens
    from arithlens.experiments.patch import patch as patch
    from arithlens.experiments.perturb_formats import perturb_formats as perturb_formats
    from arithlens.experiments.perturb_rules import perturb_rules as perturb_rules
    from arithlens.experiments.positions import positions as positions
    from arithlens.experiments.products import products as products
    from arithlens.experiments.report import make_report as make_report
    from arithlens.experiments.sign import sign as sign
    from arithlens.experiments.steer import steer as steer
    from arithlens.experiments.subgroups import subgroups as subgroups
    from arithlens.experiments.tokens import tokens as tokens
    from arithlens.hooks.activations import Activations as Activations
    from arithlens.hooks.api import capture as capture
    from arithlens.hooks.api import generate as generate
    from arithlens.hooks.api import load_model as load_model
    from arithlens.hooks.api import unembed as unembed
    from arithlens.hooks.ask import Reply as Reply
    from arithlens.hooks.ask import ask as ask
    from arithlens.hooks.interventions import Patch as Patch
    from arithlens.hooks.interventions import Steer as Steer
    from arithlens.hooks.model import HookedModel as HookedModel
    from arithlens.probes.arrays import probe_layers as probe_layers
    from arithlens.runs.run import Run as Run

__version__ = VERSION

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
    "addition": "experiments.addition",
    "Steer": "hooks.interventions",
    "Patch": "hooks.interventions",
    "unembed": "hooks.api",
    "evaluate": "experiments.eval",
    "tokens": "experiments.tokens",
    "lens": "experiments.lens",
    "patch": "experiments.patch",
    "steer": "experiments.steer",
    "ask": "hooks.ask",
    "Reply": "hooks.ask",
    "make_report": "experiments.report",
    "sign": "experiments.sign",
    "probe_layers": "probes.arrays",
    "apply_probe": "experiments.apply",
    "custom": "experiments.custom",
    "products": "experiments.products",
    "diagnostics": "experiments.diagnostics",
    "positions": "experiments.positions",
    "perturb_formats": "experiments.perturb_formats",
    "perturb_rules": "experiments.perturb_rules",
    "subgroups": "experiments.subgroups",
    "entropy": "experiments.entropy",
    "finetune": "experiments.finetune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'arithlens' has no attribute {name!r}")
    return getattr(import_module(f"arithlens.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
