"""Attribution: (source − base) · gradient estimates every site's effect from one backward pass."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from einops import einsum, pack, reduce
from torch import Tensor

from arithlens.causal.replacements import ByComponent, Pairs, Patched, replacements
from arithlens.engine.engine import Engine
from arithlens.engine.forward import logits_only_at
from arithlens.engine.kernels import fast_inference
from arithlens.engine.limits import Limits, rows_with_gradients
from arithlens.engine.readouts import read
from arithlens.engine.rows import Row
from arithlens.engine.tree import Indices
from arithlens.errors import ArithlensError, NonFiniteError
from arithlens.models.components import require_direct_path, watch
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import release_freed_memory
from arithlens.models.sample import frozen
from arithlens.progress import stage
from arithlens.sites import HEAD, NEURON, RESID, Site, SiteGrid


def require_gradients(model: LanguageModel) -> None:
    if model.placement.offloads:
        raise ArithlensError(
            "Attribution, by which neurons go too, needs all the weights in memory for its "
            "gradients. Raise --max-memory, or take heads and MLPs with --effect total or direct."
        )


def attribute(
    model: LanguageModel,
    pairs: Pairs,
    grids: Sequence[SiteGrid],
    what: str = "",
    direct: bool = False,
) -> Patched:
    """For the sites of each grid in turn. With `direct`, it estimates their direct effects."""
    require_gradients(model)
    engine, found = Engine.of(model), Patched.empty(len(pairs), sum(map(len, grids)))
    reach = [Site(0, positions, grid.component) for grid in grids for positions in grid.positions]
    if direct:
        require_direct_path(engine.module, HEAD)

    def estimate(wave: list[int], given: ByComponent, places: Indices, rows: Indices) -> list[int]:
        batch = [wave[place] for place in places[rows]]
        new = {name: values[:, places[rows]] for name, values in given.items()}
        estimates = _estimate(engine, pairs.take(batch).bases, new, grids, direct)
        found.base[batch], found.effects[batch] = estimates
        return batch

    def size(length: int, limits: Limits) -> int:
        most = min(limits.tokens_per_pass // 4 // length, 2 * limits.rows)
        return min(most, rows_with_gradients(engine.module, limits, length))

    with stage(what, len(pairs)) as advance, frozen(engine.module):
        for wave, given, of_sources in replacements(model, engine, pairs, reach):
            found.source[wave] = of_sources
            lengths = np.array([len(pairs.bases[pair].tokens) for pair in wave])
            for length in np.unique(lengths).tolist():
                places = np.flatnonzero(lengths == length)
                work = partial(estimate, wave, given, places)
                for batch in engine.in_batches(len(places), partial(size, length), work):
                    advance(len(batch))
            if model.is_limited:
                release_freed_memory()
    if not np.isfinite(found.effects).all():
        raise NonFiniteError("the gradients")
    return found


def _estimate(
    engine: Engine, bases: Sequence[Row], new: ByComponent, grids: Sequence[SiteGrid], direct: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The readouts of bases of one length, and their [pair, site] estimates."""
    module, length = engine.module, len(bases[0].tokens)
    seen: dict[tuple[str, int], Tensor] = {}

    def visit(component: str, layer: int, activations: Tensor) -> Tensor:
        # Cut at its heads and neurons, a sublayer hands no gradient back to the stream.
        if (component, layer) == (RESID, 0) or (direct and component in (HEAD, NEURON)):
            activations = activations.detach().requires_grad_()
        if component in new:
            seen[component, layer] = activations
        return activations

    tokens = torch.tensor([base.tokens for base in bases], device=engine.device)
    ends = torch.arange(1, len(bases) + 1) * length - 1
    with ExitStack() as hooks:
        for component in dict.fromkeys([RESID, *new, *(HEAD, NEURON) * direct]):
            for handle in watch(module, engine.blocks, component, partial(visit, component)):
                hooks.enter_context(handle)
        with fast_inference(module), torch.enable_grad(), logits_only_at(module, ends):
            logits = module(input_ids=tokens, use_cache=False).logits[0]
            readouts = read([base.readout for base in bases], logits)
            if not readouts.requires_grad:
                raise ArithlensError(
                    "Attribution needs a readout with a gradient, in torch operations on the "
                    "logits. Change it, or take heads and MLPs with the total effect."
                )
            gradients = torch.autograd.grad(readouts.sum(), list(seen.values()))

    gradient_at, by_grid = dict(zip(seen, gradients, strict=True)), []
    for grid in grids:
        window = min(length, new[grid.component].shape[2])
        spans = [Site(0, positions).span(length) for positions in grid.positions]
        covers = [[float(p in span) for p in range(length - window, length)] for span in spans]
        by_token = []
        for layer in range(grid.layers):
            source, base, gradient = (
                values.detach()[:, -window:].to(engine.device, torch.float32)
                for values in (
                    new[grid.component][layer],
                    seen[grid.component, layer],
                    gradient_at[grid.component, layer],
                )
            )
            by_index = "pair token (index part) -> pair token index"
            by_token.append(reduce((source - base) * gradient, by_index, "sum", index=grid.indices))
        summed = einsum(
            torch.stack(by_token),
            torch.tensor(covers, device=engine.device),
            "layer pair token index, span token -> pair layer span index",
        )
        by_grid.append(summed)
    return readouts.detach().cpu().numpy(), pack(by_grid, "pair *")[0].cpu().numpy()
