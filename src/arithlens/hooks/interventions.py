"""Changes to a model's activations, as users describe them and as the engine applies them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import cycle

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from arithlens.engine.rows import Edit, Row
from arithlens.errors import ArithlensError
from arithlens.models.loading import LanguageModel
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


def add(site: Site, vector: ArrayLike | Tensor) -> Intervention:
    """`vector` has the shape of the site's activations, perhaps after an axis of rows."""
    return partial(_edited, site, torch.add, vector)


def put(
    site: Site, vector: ArrayLike | Tensor, subspace: ArrayLike | Tensor | None = None
) -> Intervention:
    if subspace is None:
        return partial(_edited, site, lambda old, new: new.expand_as(old), vector)
    basis = as_tensor(subspace).cpu()
    if basis.ndim != 2 or not torch.allclose(basis.T @ basis, torch.eye(basis.shape[1]), atol=1e-2):
        raise ArithlensError("A subspace is a [d_model, rank] array with orthonormal columns.")

    def within(old: Tensor, new: Tensor) -> Tensor:
        if len(basis) != old.shape[-1]:
            raise ArithlensError(
                f"The subspace has {len(basis)} rows, and these activations {old.shape[-1]} values."
            )
        return interchanged(old.float(), new, basis.to(old.device))

    return partial(_edited, site, within, vector)


def interchanged(base: Tensor, source: Tensor, basis: Tensor) -> Tensor:
    """h + R Rᵀ (h_source − h), for [..., d_model] streams and a [d_model, rank] basis R."""
    return base + (source - base) @ basis @ basis.mT


def columns_of(model: LanguageModel, site: Site) -> Columns:
    """The site's place in its component's flattened activations."""
    columns = site.columns(model.shape_of(site.component))
    return columns if isinstance(columns, slice) else torch.tensor(columns, dtype=torch.long)


def scale(site: Site, factors: ArrayLike | Tensor) -> Intervention:
    return partial(_edited, site, torch.mul, factors)


def unchanged(model: LanguageModel, rows: Sequence[Row]) -> list[Row]:
    return list(rows)


def as_intervention(given: Steer | Patch) -> Intervention:
    if not isinstance(given, Steer | Patch):
        raise ArithlensError(f"An intervention is a Steer or a Patch, not {given!r}.")
    site = Site(given.layer, given.positions, given.component, given.index)
    if isinstance(given, Steer):
        return add(site, given.vector)
    return put(site, given.vector, given.subspace)


def _edited(
    site: Site,
    combine: Callable[[Tensor, Tensor], Tensor],
    given: ArrayLike | Tensor,
    model: LanguageModel,
    rows: Sequence[Row],
) -> list[Row]:
    def apply(vector: Tensor, old: Tensor, positions: Tensor) -> Tensor:
        old[:, columns] = combine(old[:, columns], vector.to(old.device)).to(old.dtype)
        return old

    shape = model.shape_of(site.component)
    layer, columns = site.layer_among(model.layers_of(site.component)), columns_of(model, site)
    if site.index is not None:
        shape = (*np.shape(site.index), *shape[1:])
    vectors = _vectors(given, len(rows), shape).to(model.placement.device)
    # Rows that get one vector get one function, and so go on sharing their prefixes.
    changes = cycle([partial(apply, vector) for vector in vectors])
    edits = (Edit(layer, site.span(len(r.tokens)), next(changes), site.component) for r in rows)
    return [replace(row, edits=(*row.edits, edit)) for row, edit in zip(rows, edits, strict=True)]


def as_tensor(given: ArrayLike | Tensor) -> Tensor:
    # NumPy's copy also takes reversed views and Activations, which torch refuses.
    return (
        given.detach().float()
        if isinstance(given, Tensor)
        else torch.from_numpy(np.array(given, np.float32))
    )


def _vectors(given: ArrayLike | Tensor, prompts: int, shape: tuple[int, ...]) -> Tensor:
    """[1 or prompt, width]"""
    vectors = as_tensor(given)
    if not vectors.ndim and not vectors:
        vectors = vectors.new_zeros(shape)
    if vectors.shape not in (shape, (1, *shape), (prompts, *shape)):
        raise ArithlensError(
            f"An intervention's vector has shape {tuple(vectors.shape)}. Give it "
            f"{shape or 'one number'}, or {(prompts, *shape)} for one per prompt."
        )
    if not vectors.isfinite().all():
        raise ArithlensError("An intervention's vector holds an infinite or NaN value.")
    return vectors.reshape(-1, math.prod(shape))
