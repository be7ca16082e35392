"""The behavioural study's figures: those of Jobanputra et al., and an error breakdown."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arithlens.answers.outcomes import OUTCOMES
from arithlens.datasets.subtraction import A_LARGER, A_SMALLER
from arithlens.report import plots, style
from arithlens.report.summary import Picture, select
from arithlens.runs.stored import StoredRun
from arithlens.studies.common.subtraction.published import published_figures
from arithlens.studies.eval.lookup import FORM_NAMES, EvalRows

_Conditions = Mapping[str, dict[str, Any]]
"""By the name of a panel or a series, the conditions that select its metrics."""
_WITH_AND_WITHOUT = {"With the sign": "answer_accuracy", "Sign ignored": "magnitude_accuracy"}


def draw(run: StoredRun) -> Iterator[Picture]:
    results = EvalRows(run)
    forms = {FORM_NAMES[form]: {"form": form} for form in results.forms}
    signed = {FORM_NAMES[form]: {"form": form} for form in results.signed}
    one_panel: _Conditions = {"": {}}
    yield Picture(
        "operations",
        "Accuracy on each form, at the fewest shots. Lines are 95% intervals over operand pairs.",
        _bars(results, one_panel, forms),
    )
    if not signed:
        return
    yield Picture(
        "order",
        "Accuracy when the answer is positive and when it is negative.",
        _bars(results, signed, {"a > b": {"case": A_LARGER}, "a < b": {"case": A_SMALLER}}),
    )
    scored = {
        name: {"metric": metric, "case": A_SMALLER} for name, metric in _WITH_AND_WITHOUT.items()
    }
    yield Picture(
        "sign",
        "Accuracy when a < b. The bars differ by the share with the right magnitude and no minus.",
        _bars(results, signed, scored, "Accuracy when a < b"),
    )
    if len(results.values("boundary")) > 1:
        yield _boundary(results)
    if len(results.values("shots")) > 1:
        yield _shots(run, results)
    yield _errors(results)


def _boundary(results: EvalRows) -> Picture:
    by_shots = {f"{count}-shot": {"shots": count} for count in results.values("shots")}
    minus_written = {"metric": "sign_accuracy", "case": A_SMALLER}
    by_boundary = {
        "Literal": minus_written | {"boundary": "literal"},
        "Healed": minus_written | {"boundary": "healed"},
    }
    caption = (
        f"How often the minus is written for {FORM_NAMES[results.main_form]} when a < b. What "
        "healing gains was lost to where the prompt's last token ended."
    )
    return Picture("boundary", caption, _bars(results, by_shots, by_boundary, "Minus written"))


def _groups(results: EvalRows) -> list[dict[str, str]]:
    """Return the conditions of each group of bars: a model, and one of its subsets."""
    groups = []
    for model in results.models:
        for subset in results.values("subset", model):
            groups.append({"model": model, "subset": subset})
    return groups


def _group_name(group: dict[str, str]) -> str:
    return f"{style.shorten(group['model'], 28)}, {group['subset']}"


def _bars(
    results: EvalRows, panels: _Conditions, series: _Conditions, label: str = "Accuracy"
) -> Figure:
    """Draw a bar of each series in each panel, for every model and subset."""
    groups = _groups(results)
    names = [_group_name(group) for group in groups]
    width = max(7.2, 2 + 2.2 * len(panels))
    height = 1.3 + len(groups) * 0.17 * (1 + len(series))
    figure = Figure(figsize=(width, height))
    row_of_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, of_panel) in zip(row_of_axes, panels.items(), strict=True):
        scores = {}
        for name, of_series in series.items():
            conditions = {"metric": "answer_accuracy", "case": "all"} | of_panel | of_series
            scores[name] = [results.get(**conditions, **group) for group in groups]
        plots.bars(axes, names, scores, label)
        axes.set_title(title)
    style.legend_below(figure, len(series))
    return figure


def _shots(run: StoredRun, results: EvalRows) -> Picture:
    figure = Figure(figsize=(7.2, 3.2 + 0.1 * len(results.models)))
    panels = figure.subplots(1, 2, sharey=True)
    for side, (title, metric) in enumerate(_WITH_AND_WITHOUT.items()):
        axes = panels[side]
        for index, model in enumerate(results.models):
            conditions = results.defaults(model)
            del conditions["shots"]
            rows = select(results.rows, metric, case=A_SMALLER, **conditions)
            colour, marker = style.look(index)
            name = style.shorten(model, 32)
            plots.band(axes, rows.shots, rows, colour, len(run.models), marker=marker, label=name)
            if conditions["subset"] == "single" and conditions["form"] == "a-b":
                _plot_published(axes, run.models[index]["location"], side, colour, name)
        style.count_axis(axes, "Solved examples")
        axes.set_title(title)
    style.share_axis(panels[0], "Accuracy when a < b")
    style.legend_below(figure, 3)
    return Picture(
        "shots",
        f"Few-shot accuracy on {FORM_NAMES[results.main_form]} for each model's first subset.",
        figure,
    )


def _plot_published(axes: Axes, location: str, side: int, colour: str, name: str) -> None:
    """Draw the paper's curve for a model, if it has one. `side` is 1 where the sign is ignored."""
    shares = {}
    for shots, percentages in published_figures(location).items():
        percentage = percentages[side]
        if percentage is not None:
            shares[shots] = percentage / 100
    if shares:
        rows = pd.DataFrame({"value": shares.values()})
        label = f"{name}, published"
        plots.line(axes, list(shares), rows, color=colour, marker="x", linestyle=":", label=label)


def _errors(results: EvalRows) -> Picture:
    groups = _groups(results)
    names = [_group_name(group) for group in groups]
    outcomes = ["correct", "unparsed", *OUTCOMES[1:-1]]
    figure = Figure(figsize=(7.2, 1.5 + 0.3 * len(groups)))
    for axes, case in zip(figure.subplots(1, 2, sharey=True), (A_LARGER, A_SMALLER), strict=True):
        shares = {}
        for outcome in outcomes:
            conditions = {"outcome": outcome, "case": case}
            rows = [results.get("outcome_share", **conditions, **group) for group in groups]
            shares[outcome] = [row.value for row in rows]
        plots.stacked(axes, pd.DataFrame(shares, names), "Share of prompts")
        axes.set_title(f"{FORM_NAMES[results.main_form]}, {' '.join(case)}")
    style.legend_below(figure, 3)
    return Picture("errors", "What becomes of each prompt, at the fewest shots.", figure)
