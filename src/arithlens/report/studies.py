"""How each command's runs are reported."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from arithlens.errors import ArithlensError
from arithlens.report import (
    addition,
    addition_figures,
    comparison,
    custom,
    diagnostics,
    entropy,
    eval_figures,
    finetune,
    grids,
    layers,
    lens,
    patch,
    perturb,
    positions,
    product_figures,
    products,
    sign,
    sign_figures,
    steer,
    subgroups,
    tokens,
)
from arithlens.report import eval as behaviour
from arithlens.report.caveats import shared_caveats
from arithlens.report.style import Picture
from arithlens.report.summary import Named, Summary
from arithlens.runs.run import Run


def _nothing(run: Run) -> Any:
    return ()


@dataclass(frozen=True)
class Report:
    summarise: Callable[[Run], Summary]
    draw: Callable[[Run], Iterable[Picture]] = _nothing
    scores: Callable[[Run], Named] = _nothing
    """For comparisons: single scores from 0 to 1, one row each."""
    curves: Callable[[Run], Named] = _nothing
    """For comparisons: rows by layer, each named as `title: unit`."""


_ADDITION = Report(addition.summarise, addition_figures.draw, addition.scores)
_REPORTS = {
    "sign": Report(sign.summarise, sign_figures.draw, sign.scores, layers.probe_curves),
    "products": Report(products.summarise, product_figures.draw, products.scores, products.curves),
    "custom": Report(custom.summarise, custom.draw, curves=layers.probe_curves),
    "eval": Report(behaviour.summarise, eval_figures.draw, behaviour.scores),
    "tokens": Report(tokens.summarise),
    "lens": Report(lens.summarise, lens.draw, curves=lens.curves),
    "patch": Report(patch.summarise, patch.draw, curves=patch.curves),
    "steer": Report(steer.summarise, steer.draw, steer.scores, steer.curves),
    "finetune": Report(finetune.summarise, finetune.draw, finetune.scores),
    "perturb rules": Report(perturb.summarise_rules, perturb.draw_rules, grids.scores),
    "perturb formats": Report(perturb.summarise_formats, perturb.draw_formats, grids.scores),
    "positions": Report(positions.summarise, positions.draw, grids.scores),
    "diagnostics": Report(diagnostics.summarise, diagnostics.draw, grids.scores),
    "addition": _ADDITION,
    "addition arm": _ADDITION,
    "entropy": Report(entropy.summarise, entropy.draw),
    "subgroups": Report(subgroups.summarise, subgroups.draw),
    "report": Report(comparison.summarise, comparison.draw),
}


def report_of(run: Run) -> Report:
    if run.info["command"] not in _REPORTS:
        raise ArithlensError(
            f"{run.path} is a run of probe {run.info['command']}, which this version does not "
            "have. Upgrade arithlens."
        )
    return _REPORTS[run.info["command"]]


def summarise(run: Run) -> Summary:
    summary = report_of(run).summarise(run)
    return replace(summary, caveats=[*summary.caveats, *shared_caveats(run)])
