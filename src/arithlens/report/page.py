"""Writing a run's figures and its self-contained page."""

import base64
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path

import matplotlib as mpl
from jinja2 import Environment, PackageLoader, StrictUndefined

from arithlens.errors import ArithlensError
from arithlens.files import write_bytes, write_text
from arithlens.report import (
    addition,
    addition_figures,
    comparison,
    custom,
    diagnostics,
    entropy,
    eval_figures,
    finetune,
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
from arithlens.report.explorer import explorer_data
from arithlens.report.latex import as_latex
from arithlens.report.style import STYLE, Picture
from arithlens.report.summary import Summary
from arithlens.runs.run import Run

_STUDIES: dict[str, tuple[Callable[[Run], Summary], Callable[[Run], Iterable[Picture]]]] = {
    "sign": (sign.summarise, sign_figures.draw),
    "eval": (behaviour.summarise, eval_figures.draw),
    "tokens": (tokens.summarise, tokens.draw),
    "lens": (lens.summarise, lens.draw),
    "patch": (patch.summarise, patch.draw),
    "steer": (steer.summarise, steer.draw),
    "addition": (addition.summarise, addition_figures.draw),
    "addition arm": (addition.summarise, addition_figures.draw),
    "report": (comparison.summarise, comparison.draw),
    "products": (products.summarise, product_figures.draw),
    "custom": (custom.summarise, custom.draw),
    "finetune": (finetune.summarise, finetune.draw),
    "entropy": (entropy.summarise, entropy.draw),
    "subgroups": (subgroups.summarise, subgroups.draw),
    "perturb rules": (perturb.summarise_rules, perturb.draw_rules),
    "perturb formats": (perturb.summarise_formats, perturb.draw_formats),
    "positions": (positions.summarise, positions.draw),
    "diagnostics": (diagnostics.summarise, diagnostics.draw),
}


def _study(run: Run) -> tuple[Callable[[Run], Summary], Callable[[Run], Iterable[Picture]]]:
    if run.info["command"] not in _STUDIES:
        raise ArithlensError(
            f"{run.path} is a run of probe {run.info['command']}, which this version does not "
            "have. Upgrade arithlens."
        )
    return _STUDIES[run.info["command"]]


def summarise(run: Run) -> Summary:
    return _study(run)[0](run)


def write_report(run: Run, folder: Path | None = None) -> None:
    """Draw the figures, tables and page from the run's files alone, by default beside them."""
    folder, summary, figures = folder or run.path, summarise(run), []
    explorer = explorer_data(run.predictions)
    with mpl.rc_context(STYLE):
        for picture in _study(run)[1](run):
            for kind in ("pdf", "png"):
                # Through memory: Matplotlib's PDF writer hides a full disk behind its own error.
                drawn = BytesIO()
                picture.figure.savefig(drawn, format=kind)
                write_bytes(folder / "figures" / f"{picture.name}.{kind}", drawn.getvalue())
            figures.append((base64.b64encode(drawn.getvalue()).decode(), picture.caption))
    write_text(folder / "tables.tex", as_latex(summary.tables))
    pages = Environment(
        loader=PackageLoader("arithlens.report", ""), autoescape=True, undefined=StrictUndefined
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    compared = [each["command_line"] for each in run.info.get("runs", ())]
    page = pages.get_template("page.html").render(
        summary=summary,
        figures=figures,
        explorer=explorer,
        commands=[*compared, run.info["command_line"]],
        models=run.models,
        info=run.info,
    )
    write_text(folder / "report.html", page)
