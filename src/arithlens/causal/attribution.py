"""Attribution patching: every site's effect, estimated from one backward pass (Nanda, 2023).

For a site's activations x and the pair's readout m, the estimate is (x_source − x_base) · ∂m/∂x,
with the gradient taken in the base's run, and summed over the site's tokens and columns.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from einops import einsum, pack, reduce
from torch import Tensor

from arithlens.causal.patched import Patched
from arithlens.causal.replacements import SOURCE, ByComponent, Wave, replacements
from arithlens.datasets.pairs import Pair
from arithlens.engine.engine import Engine
from arithlens.engine.forward import logits_only_at
from arithlens.engine.kernels import fast_inference
from arithlens.engine.limits import Limits, rows_with_gradients
from arithlens.engine.readouts import read
from arithlens.engine.tree import Indices
from arithlens.errors import ArithlensError, NonFiniteError
from arithlens.models.components import require_direct_path, watching
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import release_freed_memory
from arithlens.models.sample import frozen
from arithlens.models.transfers import sent, sent_indices
from arithlens.progress import stage
from arithlens.sites import HEAD, NEURON, RESID, Site, SiteGrid


@dataclass(frozen=True)
class _Backward:
    """A run of some bases. Tensors are [pair, token, width], by component and layer."""

    readouts: Tensor
    activations: dict[tuple[str, int], Tensor]
    gradients: dict[tuple[str, int], Tensor]


def require_gradients(model: LanguageModel) -> None:
    if model.placement.offloads:
        raise ArithlensError(
            "Attribution, by which neurons go too, needs all the weights in memory for its "
            "gradients. Raise --max-memory, or take heads and MLPs with --effect total or direct."
        )


def attribute(
    model: LanguageModel,
    pairs: Sequence[Pair],
    grids: Sequence[SiteGrid],
    what: str = "",
    ablation: str = SOURCE,
    direct: bool = False,
) -> Patched:
    """[pair, site] estimates, for each grid's sites in turn: of `direct` effects, or total ones."""
    require_gradients(model)
    engine = Engine.of(model)
    if direct:
        require_direct_path(engine.module, HEAD)
    patched = Patched.empty(len(pairs), sum(map(len, grids)))

    def estimate(wave: Wave, of_one_length: Indices, batch: Indices) -> int:
        """Record a batch of a wave's pairs, and return its size."""
        in_wave = of_one_length[batch]
        numbers = [wave.pairs[index] for index in in_wave]
        on_device = sent(in_wave, engine.device)
        new = {name: values[:, on_device] for name, values in wave.replacements.items()}
        backward = _backward(engine, [pairs[number] for number in numbers], list(new), direct)
        by_grid = [_estimates(grid, new, backward, engine.device) for grid in grids]
        patched.effects[numbers] = pack(by_grid, "pair *")[0].cpu().numpy()
        patched.base[numbers] = backward.readouts.cpu().numpy()
        return len(numbers)

    def batch_size(length: int, limits: Limits) -> int:
        most = min(limits.tokens_per_pass // 4 // length, 2 * limits.rows)
        return min(most, rows_with_gradients(engine.module, limits, length))

    # One layer's sites show which components and positions are needed.
    sites = []
    for grid in grids:
        sites += [Site(0, positions, grid.component) for positions in grid.positions]
    with stage(what, len(pairs)) as advance, frozen(engine.module):
        for wave in replacements(model, engine, pairs, sites, ablation):
            patched.source[wave.pairs] = wave.source_readouts
            lengths = np.array([len(pairs[number].base.tokens) for number in wave.pairs])
            for length in np.unique(lengths).tolist():
                of_one_length = np.flatnonzero(lengths == length)
                work = partial(estimate, wave, of_one_length)
                size = partial(batch_size, length)
                for count in engine.in_batches(len(of_one_length), size, work):
                    advance(count)
            if model.is_limited:
                release_freed_memory()

    if not np.isfinite(patched.effects).all():
        raise NonFiniteError("the gradients")
    return patched


def _backward(
    engine: Engine, pairs: Sequence[Pair], components: Sequence[str], direct: bool
) -> _Backward:
    """For pairs whose bases have one length."""
    module = engine.module
    activations: dict[tuple[str, int], Tensor] = {}
    # Cut at its heads and neurons, a sublayer hands no gradient back to the stream.
    cut_at = (HEAD, NEURON) if direct else ()

    def visit(component: str, layer: int, values: Tensor) -> Tensor:
        is_embedding = component == RESID and layer == 0
        if is_embedding or component in cut_at:
            values = values.detach().requires_grad_()
        if component in components:
            activations[component, layer] = values
        return values

    tokens = sent_indices([pair.base.tokens for pair in pairs], engine.device)
    last_tokens = torch.arange(1, len(pairs) + 1) * tokens.shape[1] - 1
    with ExitStack() as hooks:
        for component in dict.fromkeys([RESID, *components, *cut_at]):
            watcher = watching(module, engine.blocks, component, partial(visit, component))
            hooks.enter_context(watcher)
        with fast_inference(module), torch.enable_grad(), logits_only_at(module, last_tokens):
            logits = module(input_ids=tokens, use_cache=False).logits[0]
            readouts = read([pair.readout for pair in pairs], logits)
            if not readouts.requires_grad:
                raise ArithlensError(
                    "Attribution needs a readout with a gradient, in torch operations on the "
                    "logits. Change it, or take heads and MLPs with the total effect."
                )
            # Rows do not affect each other, so the sum's gradient holds each row's own.
            gradients = torch.autograd.grad(readouts.sum(), list(activations.values()))
    return _Backward(readouts.detach(), activations, dict(zip(activations, gradients, strict=True)))


def _estimates(
    grid: SiteGrid, replacements: ByComponent, backward: _Backward, device: torch.device
) -> Tensor:
    """[pair, layer, entry of the grid's positions, index]"""
    new = replacements[grid.component]
    length = backward.activations[grid.component, 0].shape[1]
    window = min(length, new.shape[2])

    def in_window(values: Tensor) -> Tensor:
        return values.detach()[:, -window:].to(device, torch.float32)

    by_layer = []
    for layer in range(grid.layers):
        change = in_window(new[layer]) - in_window(backward.activations[grid.component, layer])
        products = change * in_window(backward.gradients[grid.component, layer])
        over_columns = "pair token (index column) -> pair token index"
        by_layer.append(reduce(products, over_columns, "sum", index=grid.indices))

    is_in_span = []
    for positions in grid.positions:
        span = Site(0, positions).span(length)
        is_in_span.append([position in span for position in range(length - window, length)])
    return einsum(
        torch.stack(by_layer),
        sent(np.array(is_in_span, np.float32), device),
        "layer pair token index, span token -> pair layer span index",
    )
