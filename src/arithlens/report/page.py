"""Writing a run's figures and its self-contained page."""

import base64
from collections.abc import Callable, Iterable

import matplotlib as mpl
from jinja2 import Environment, PackageLoader, StrictUndefined

from arithlens.files import atomic, write_text
from arithlens.report import (
    addition,
    addition_figures,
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


def summarise(run: Run) -> Summary:
    return _STUDIES[run.info["command"]][0](run)


def write_report(run: Run) -> None:
    figures = []
    with mpl.rc_context(STYLE):
        for picture in _STUDIES[run.info["command"]][1](run):
            for kind in ("pdf", "png"):
                path = run.path / "figures" / f"{picture.name}.{kind}"
                with atomic(path) as scratch:
                    picture.figure.savefig(scratch, format=kind)
            figures.append((base64.b64encode(path.read_bytes()).decode(), picture.caption))
    pages = Environment(
        loader=PackageLoader("arithlens.report", ""), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("page.html")
    write_text(
        run.path / "report.html",
        page.render(summary=summarise(run), figures=figures, info=run.info),
    )
