"""The figures of each study that can stand beside those of other runs."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from arithlens.report import grids
from arithlens.report.addition import STYLES, SUBSETS, figures_of
from arithlens.report.eval import FORMS, Results
from arithlens.report.layers import SERIES
from arithlens.report.sign import at_first_boundary
from arithlens.report.summary import select
from arithlens.runs.run import Run

Named = Iterator[tuple[str, pd.DataFrame]]
_MOST_TARGETS = 6


def by_layer(run: Run) -> Named:
    """Curves, each named for what its values are. A probe comes with its controls."""
    command, metrics = run.info["command"], run.metrics
    if command in ("sign", "lens", "custom"):
        for metric, label in (("accuracy", "accuracy"), ("r2", "R²")):
            for series, name in SERIES.items():
                if series != "both_forms":
                    yield f"{name}: {label}", select(metrics, metric, series=series)
    if command == "lens":
        yield "Lens: AUROC", select(metrics, "lens_auroc", series="model")
    elif command == "steer":
        yield "Steering: nats per deviation", select(metrics, "margin_slope")
    elif command == "patch":
        cells = select(metrics, "margin_change", template=metrics.template.iloc[0])
        for series, name in (("swapped", "Last token patched"), ("same_sign", "Same-sign donor")):
            yield (
                f"{name}: nats",
                cells[(cells.token == cells.token.max()) & (cells.series == series)],
            )
    elif command == "products":
        gains = select(metrics, "gain_over_random", series="probe", split="pair", site="equals")
        for target in gains.target.unique()[:_MOST_TARGETS] if len(gains) else ():
            yield f"{target} at =: gain over random weights", gains[gains.target == target]


def shares(run: Run) -> Named:
    """Single scores from 0 to 1: one row each."""
    command, metrics = run.info["command"], run.metrics
    if command == "sign":
        for case in ("a>b", "a<b"):
            spaced = " ".join(case)
            for metric, name in (("answer_accuracy", "Correct"), ("sign_accuracy", "Sign right")):
                yield f"{name}, {spaced}", select(at_first_boundary(run), metric, case=case)
    elif command == "eval":
        results = Results(run)
        for model, form, case in (
            (m, f, c) for m in results.models for f in results.forms for c in ("a>b", "a<b")
        ):
            where: dict[str, Any] = results.defaults(model) | {"form": form, "case": case}
            own = f"{model}: " * (len(results.models) > 1)
            yield (
                f"{own}{FORMS[form]} correct, {' '.join(case)}",
                select(results.rows, "answer_accuracy", **where),
            )
    elif command == "finetune":
        for stage in ("before", "after"):
            yield (
                f"Test accuracy {stage} training",
                select(metrics, "accuracy", subset="test", stage=stage),
            )
    elif command.startswith("addition"):
        for style, name in STYLES.items():
            for subset, label in SUBSETS.items():
                yield (
                    f"{name}: {label.lower()}",
                    select(figures_of(run), "accuracy", style=style, subset=subset),
                )
    elif command == "products":
        yield "Products correct", select(metrics, "answer_accuracy")
    elif command == "steer":
        for series, name in (("direction", "sign direction"), ("random", "random directions")):
            at = {"series": series, "case": "a-b", "dose": run.info["flipping_dose"]}
            yield f"Flipped by {name}", select(metrics, "flip_rate", **at)
    elif "seeds" in run.info:
        cells = grids.final(grids.pooled(run))
        columns = cells.filter(["rule", "format", "digits", "train_size", "series", "diagnostic"])
        for index, names in columns.iterrows():
            yield ", ".join(map(str, names.dropna())), cells.loc[[index]]
