"""The data behind a page's prompt explorer."""

from typing import Any

import pandas as pd

from arithlens.runs.tables import records

MOST_ROWS = 20_000
_LONGEST_TEXT = 1000
_MOST_CHOICES = 100
_ALWAYS_OFFERED = ("outcome", "template")
_FILTERS = (
    *(*_ALWAYS_OFFERED, "run", "model", "style", "subset", "form", "case", "shots", "boundary"),
    *("series", "diagnostic", "dose", "stage", "rule", "format", "digits", "train_size", "item"),
    *("label", "seed"),
)
_CURVES = {"probe_scores": "Probe score", "lens_margins": "Lens margin", "probe_labels": "Probe"}


def explorer_data(predictions: pd.DataFrame) -> dict[str, Any] | None:
    """Numbers go as text, since JavaScript would round long ones."""
    if not {"output", "label"} & set(predictions):
        return None
    shown = predictions
    if len(shown) > MOST_ROWS:
        shown = shown.sample(MOST_ROWS, random_state=0).sort_index()
    rows = records(shown)
    choices = {name: list(dict.fromkeys(_text(row.get(name)) for row in rows)) for name in _FILTERS}
    filters = {
        name: values
        for name, values in choices.items()
        if 1 < len(values) <= _MOST_CHOICES or (name in _ALWAYS_OFFERED and values != [""])
    }
    curves = [name for name in _CURVES if name in shown]
    return {
        "total": len(predictions),
        "filters": filters,
        "curves": [f"{_CURVES[name]} by layer" for name in curves],
        "rows": [
            {
                "prompt": _text(row["prompt"]),
                "output": _text(row.get("output")),
                "expected": _text(row.get("expected", row.get("label"))),
                **{name: _text(row.get(name)) for name in "ab"},
                "in": [values.index(_text(row.get(name))) for name, values in filters.items()],
                "curves": [_curve(row, name) for name in curves],
            }
            for row in rows
        ],
    }


def _text(value: Any) -> str:
    text = "" if value is None else str(value)
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} … {text[-half:]}"


def _curve(row: dict[str, Any], name: str) -> list[Any]:
    """Numbers, or the class that each layer's probe chose."""
    return [float(f"{v:.3g}") if isinstance(v, float) else v for v in row[name] or ()]
