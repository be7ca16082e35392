"""The layer sweep as one call on arrays."""

import hashlib
import warnings
from typing import Any

import numpy as np
import pandas as pd
from einops import rearrange
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_regressor

from arithlens.datasets.labels import interpret
from arithlens.errors import ArithlensError
from arithlens.probes.estimators import seeded
from arithlens.probes.folds import Folds
from arithlens.probes.site_axes import SiteAxes
from arithlens.probes.sweep import sweep
from arithlens.progress import silenced
from arithlens.settings.probes import SweepSettings
from arithlens.sites import HEAD, RESID
from arithlens.stats.metrics import as_table


def probe_layers(
    activations: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    kind: str = "auto",
    probe: Any = "logistic",
    folds: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Probe a [row, layer, feature] array at every layer, with shuffled and majority controls.

    It may also be a capture of any component, whose blocks, positions and heads become the columns
    `block`, `position` and `index`. `probe` is logistic, mass-mean or a scikit-learn estimator.
    Returns a table like metrics.csv. Identical rows, and rows of one group, share a fold.
    """
    is_named = isinstance(probe, str)
    settings = SweepSettings(
        kind=kind, probe=probe if is_named else "logistic", folds=folds, seed=seed
    )
    if not is_named:
        probe = seeded(probe, settings.seed)
        kind, asked = "number" if is_regressor(probe) else "classes", kind
        if asked not in ("auto", kind):
            raise ArithlensError(f"A {type(probe).__name__} is for kind={kind!r}, not {asked!r}.")
    values, axes = _as_array(activations)
    names = _column("labels", labels, len(values))
    variable, doubts = interpret(names, [f"row {row}" for row in range(len(names))], kind)
    for warning in doubts:
        warnings.warn(warning, stacklevel=2)
    settings.require_probe_for(variable.classes)
    inputs = [hashlib.sha256(row.tobytes()).digest() for row in values]
    named = None if groups is None else _column("groups", groups, len(values))
    split = Folds.balanced(variable, inputs, named, settings.folds, settings.seed)
    by_site = rearrange(values, "row ... feature -> (...) row feature")
    with silenced():
        return as_table(axes.named(sweep(variable, by_site, split, probe=probe).metrics()))


def _as_array(activations: Any) -> tuple[NDArray, SiteAxes]:
    is_tensor = hasattr(activations, "detach")
    values = np.asarray(activations.detach().cpu().float() if is_tensor else activations)
    component = getattr(activations, "component", HEAD if values.ndim == 5 else RESID)
    extra = values.ndim - 3 - (component == HEAD)
    is_numeric = values.size and values.dtype.kind in "biuf"
    if extra not in (0, 1) or not is_numeric or not np.isfinite(values).all():
        raise ArithlensError(
            "activations must be a capture, or finite numbers with the shape [row, layer, feature] "
            f"or [row, layer, position, feature], not {values.shape}."
        )
    positions = range(values.shape[2]) if extra else None
    return values, SiteAxes.of(component, values.shape[1], positions, values.shape[-2])


def _column(name: str, given: Any, rows: int) -> list[str]:
    values = np.asarray(given)
    if values.shape != (rows,) or pd.isna(values).any():
        raise ArithlensError(
            f"{name} must have one value for each of the {rows:,} rows, with no gaps."
        )
    return list(map(str, values.tolist()))
