"""Changes to a model's activations, as users describe them and as the engine applies them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from arithlens.engine.rows import Edit, Row
from arithlens.errors import ArithlensError
from arithlens.models.loading import LanguageModel
from arithlens.models.transfers import sent
from arithlens.sites import RESID, Site


@dataclass(frozen=True, eq=False)
class Steer:
    """Add `vector` to the residual stream at `layer`.

    `vector` is [d_model], or [prompt, d_model]. `positions` is a token index or a slice. Negative
    indices count from the prompt's end, and a slice with no end covers the generated tokens too.

    With another `component`, `layer` is its block, and `vector` has the shape that `capture` gives
    it. `index` picks one head or neuron.
    """

    layer: int
    vector: ArrayLike | Tensor
    positions: int | slice = field(default_factory=lambda: slice(-1, None))
    _: KW_ONLY
    component: str = RESID
    index: int | None = None


@dataclass(frozen=True, eq=False)
class Patch:
    """Replace activations by `vector`, which may be just 0. The arguments are those of `Steer`.

    With a `subspace`, an orthonormal [d_model, rank] basis, only the part within it is replaced.
    """

    layer: int
    vector: ArrayLike | Tensor
    positions: int | slice = -1
    _: KW_ONLY
    component: str = RESID
    index: int | None = None
    subspace: ArrayLike | Tensor | None = None


Columns = slice | Tensor

Intervention = Callable[[LanguageModel, Sequence[Row]], list[Row]]
"""Gives rows the changes under which a model is to run them."""

_Combine = Callable[[Tensor, Tensor], Tensor]
"""Maps [token, width] activations and a [width] vector to the activations that replace them."""


def add(site: Site, vector: ArrayLike | Tensor) -> Intervention:
    """Turn the site's activations h into h + `vector`.

    `vector` has the shape of those activations, perhaps after an axis of rows.
    """
    return partial(_with_edits, site, torch.add, vector)


def scale(site: Site, factors: ArrayLike | Tensor) -> Intervention:
    """Multiply the site's activations by `factors`, which are shaped as the vector of `add`."""
    return partial(_with_edits, site, torch.mul, factors)


def put(
    site: Site, vector: ArrayLike | Tensor, subspace: ArrayLike | Tensor | None = None
) -> Intervention:
    """Replace the site's activations by `vector`, or only their part within `subspace`."""
    if subspace is None:
        return partial(_with_edits, site, _replace_whole, vector)
    basis = as_tensor(subspace).cpu()
    if basis.ndim != 2 or not torch.allclose(basis.T @ basis, torch.eye(basis.shape[1]), atol=1e-2):
        raise ArithlensError("A subspace is a [d_model, rank] array with orthonormal columns.")
    return partial(_with_edits, site, partial(_replace_within, basis), vector)


def unchanged(model: LanguageModel, rows: Sequence[Row]) -> list[Row]:
    """The intervention that does nothing."""
    return list(rows)


def as_intervention(change: Steer | Patch) -> Intervention:
    if not isinstance(change, Steer | Patch):
        raise ArithlensError(f"An intervention is a Steer or a Patch, not {change!r}.")
    site = Site(change.layer, change.positions, change.component, change.index)
    if isinstance(change, Steer):
        return add(site, change.vector)
    return put(site, change.vector, change.subspace)


def interchanged(base: Tensor, source: Tensor, basis: Tensor) -> Tensor:
    """Compute h + R Rᵀ (h_source − h), for [..., d_model] streams and a [d_model, rank] basis R.

    This is the distributed interchange intervention of Geiger et al. (2024).
    """
    return base + (source - base) @ basis @ basis.mT


def columns_of(model: LanguageModel, site: Site) -> Columns:
    """The site's place in its component's flattened activations."""
    columns = site.columns(model.shape_of(site.component))
    return columns if isinstance(columns, slice) else torch.tensor(columns, dtype=torch.long)


def columns_on(columns: Columns, device: torch.device) -> Columns:
    return columns if isinstance(columns, slice) else sent(columns, device)


def as_tensor(values: ArrayLike | Tensor) -> Tensor:
    """Convert to float32, with no gradient."""
    if isinstance(values, Tensor):
        return values.detach().float()
    # NumPy's copy also takes reversed views and Activations, which torch refuses.
    return torch.from_numpy(np.array(values, np.float32))


def _replace_whole(activations: Tensor, vector: Tensor) -> Tensor:
    return vector.expand_as(activations)


def _replace_within(basis: Tensor, activations: Tensor, vector: Tensor) -> Tensor:
    width = activations.shape[-1]
    if len(basis) != width:
        raise ArithlensError(
            f"The subspace has {len(basis)} rows, and these activations {width} values."
        )
    return interchanged(activations.float(), vector, sent(basis, activations.device))


def _with_edits(
    site: Site,
    combine: _Combine,
    values: ArrayLike | Tensor,
    model: LanguageModel,
    rows: Sequence[Row],
) -> list[Row]:
    """Give each row one more edit, which combines the site's activations with its vector."""
    shape = model.shape_of(site.component)
    layer = site.layer_among(model.layers_of(site.component))
    columns = columns_of(model, site)
    if site.index is not None:
        shape = (*np.shape(site.index), *shape[1:])
    vectors = _vectors(values, len(rows), shape).to(model.placement.device)

    def apply(vector: Tensor, activations: Tensor, positions: Tensor) -> Tensor:
        index = columns_on(columns, activations.device)
        combined = combine(activations[:, index], vector.to(activations.device))
        activations[:, index] = combined.to(activations.dtype)
        return activations

    changes = [partial(apply, vector) for vector in vectors]
    if len(changes) == 1:
        # Rows that get one vector get the very same function, and so go on sharing their prefixes.
        changes *= len(rows)
    edited = []
    for row, change in zip(rows, changes, strict=True):
        edit = Edit(layer, site.span(len(row.tokens)), change, site.component)
        edited.append(replace(row, edits=(*row.edits, edit)))
    return edited


def _vectors(values: ArrayLike | Tensor, prompts: int, shape: tuple[int, ...]) -> Tensor:
    """Check `values` against the site's `shape`, and flatten them to [1 or prompt, width]."""
    vectors = as_tensor(values)
    if vectors.ndim == 0 and vectors == 0:
        vectors = vectors.new_zeros(shape)
    if vectors.shape not in (shape, (1, *shape), (prompts, *shape)):
        raise ArithlensError(
            f"An intervention's vector has shape {tuple(vectors.shape)}. Give it "
            f"{shape or 'one number'}, or {(prompts, *shape)} for one per prompt."
        )
    if not vectors.isfinite().all():
        raise ArithlensError("An intervention's vector holds an infinite or NaN value.")
    return vectors.reshape(-1, math.prod(shape))
