"""The behavioural study's figures: those of Jobanputra et al., and an error breakdown."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from arithlens.answers.outcomes import OUTCOMES
from arithlens.datasets.subtraction import A_LARGER, A_SMALLER
from arithlens.report import plots, style
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.subtraction.published import published_figures
from arithlens.studies.eval.lookup import FORM_NAMES, EvalRows

_Series = Mapping[str, dict[str, Any]]
_WITH_AND_WITHOUT = {"With the sign": "answer_accuracy", "Sign ignored": "magnitude_accuracy"}


def draw(run: StoredRun) -> Iterator[Picture]:
    results = EvalRows(run)
    signed = {FORM_NAMES[form]: {"form": form} for form in results.signed}
    yield Picture(
        "operations",
        "Accuracy on each form, at the fewest shots. Lines are 95% intervals over operand pairs.",
        _bars(results, {"": {}}, {FORM_NAMES[form]: {"form": form} for form in results.forms}),
    )
    if not signed:
        return
    yield Picture(
        "order",
        "Accuracy when the answer is positive and when it is negative.",
        _bars(results, signed, {"a > b": {"case": A_LARGER}, "a < b": {"case": A_SMALLER}}),
    )
    scored = {name: {"metric": m, "case": A_SMALLER} for name, m in _WITH_AND_WITHOUT.items()}
    yield Picture(
        "sign",
        "Accuracy when a < b. The bars differ by the share with the right magnitude and no minus.",
        _bars(results, signed, scored, "Accuracy when a < b"),
    )
    if len(results.values("boundary")) > 1:
        sign = {"metric": "sign_accuracy", "case": A_SMALLER}
        by_shots = {f"{count}-shot": {"shots": count} for count in results.values("shots")}
        both = {name.capitalize(): sign | {"boundary": name} for name in ("literal", "healed")}
        yield Picture(
            "boundary",
            f"How often the minus is written for {FORM_NAMES[results.main_form]} when a < b. What "
            "healing gains was lost to where the prompt's last token ended.",
            _bars(results, by_shots, both, "Minus written"),
        )
    if len(results.values("shots")) > 1:
        yield _shots(run, results)
    yield _errors(results)


def _rows(results: EvalRows) -> tuple[list[str], list[dict[str, str]]]:
    rows = [{"model": m, "subset": s} for m in results.models for s in results.values("subset", m)]
    return [f"{style.shorten(row['model'], 28)}, {row['subset']}" for row in rows], rows


def _bars(results: EvalRows, panels: _Series, series: _Series, label: str = "Accuracy") -> Figure:
    (names, rows), usual = _rows(results), {"metric": "answer_accuracy", "case": "all"}
    figure = Figure(
        figsize=(max(7.2, 2 + 2.2 * len(panels)), 1.3 + len(rows) * 0.17 * (1 + len(series)))
    )
    row_of_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, panel) in zip(row_of_axes, panels.items(), strict=True):
        found = {
            name: [results.get(**usual | panel | own | row) for row in rows]
            for name, own in series.items()
        }
        plots.bars(axes, names, found, label)
        axes.set_title(title)
    style.legend_below(figure, len(series))
    return figure


def _shots(run: StoredRun, results: EvalRows) -> Picture:
    figure = Figure(figsize=(7.2, 3.2 + 0.1 * len(results.models)))
    panels = figure.subplots(1, 2, sharey=True)
    for side, (axes, (title, metric)) in enumerate(
        zip(panels, _WITH_AND_WITHOUT.items(), strict=True)
    ):
        for index, (model, identity) in enumerate(zip(results.models, run.models, strict=True)):
            where = {k: v for k, v in results.defaults(model).items() if k != "shots"}
            rows = select(results.rows, metric, case=A_SMALLER, **where)
            (colour, marker), name = style.look(index), style.shorten(model, 32)
            plots.band(axes, rows.shots, rows, colour, len(run.models), marker=marker, label=name)
            figures = published_figures(identity["location"]).items()
            paper = {
                shots: share / 100 for shots, pair in figures if (share := pair[side]) is not None
            }
            if paper and (where["subset"], where["form"]) == ("single", "a-b"):
                theirs, label = pd.DataFrame({"value": paper.values()}), f"{name}, published"
                plots.line(axes, list(paper), theirs, color=colour, marker="x", ls=":", label=label)
        style.count_axis(axes, "Solved examples")
        axes.set_title(title)
    style.share_axis(panels[0], "Accuracy when a < b")
    style.legend_below(figure, 3)
    return Picture(
        "shots",
        f"Few-shot accuracy on {FORM_NAMES[results.main_form]} for each model's first subset.",
        figure,
    )


def _errors(results: EvalRows) -> Picture:
    names, rows = _rows(results)
    figure = Figure(figsize=(7.2, 1.5 + 0.3 * len(rows)))
    order = ["correct", "unparsed", *OUTCOMES[1:-1]]
    for axes, case in zip(figure.subplots(1, 2, sharey=True), (A_LARGER, A_SMALLER), strict=True):
        shares = [
            [results.get("outcome_share", outcome=o, case=case, **row).value for o in order]
            for row in rows
        ]
        plots.stacked(axes, pd.DataFrame(shares, names, order), "Share of prompts")
        axes.set_title(f"{FORM_NAMES[results.main_form]}, {' '.join(case)}")
    style.legend_below(figure, 3)
    return Picture("errors", "What becomes of each prompt, at the fewest shots.", figure)
