"""Hooks that spare a pass of branches the work that none of them needs.

The batch starts empty and grows from block to block, as each branch joins it at its own layer.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.key_values import NodeCache
from arithlens.engine.tree import Indices, Packs
from arithlens.models.components import watching
from arithlens.models.overrides import skipped, wrapped
from arithlens.models.structure import input_device
from arithlens.models.sublayers import projections_after_attention
from arithlens.models.transfers import sent, sent_indices
from arithlens.sites import RESID


@contextmanager
def joining(
    module: PreTrainedModel,
    blocks: nn.ModuleList,
    cache: NodeCache,
    packs: Packs,
    layers: Indices,
    streams: Tensor,
) -> Iterator[None]:
    """Keep each token out of the blocks below its layer, then give it its stream.

    `layers` is [token] in rising order, and `streams` is [token, d_model]. Both cover the packs
    laid end to end. `cache` expects the whole pass.
    """
    pack_count, pack_size = packs.queries.shape
    key_nodes = cache.key_nodes
    streams = sent(streams, input_device(module))

    def join(layer: int, residual: Tensor) -> Tensor:
        """Return [pack, query, d_model] for the packs that have started, which may be none."""
        started_earlier = int(np.searchsorted(layers, layer, "left"))
        started = int(np.searchsorted(layers, layer, "right"))
        if layer > 0 and started == started_earlier:
            return residual
        # The rest of the last pack rides along, and is given its stream again when it starts.
        running_packs = math.ceil(started / pack_size)
        running = running_packs * pack_size
        newcomers = streams[started_earlier:running].to(residual)
        flat = torch.cat([residual.flatten(0, 1)[:started_earlier], newcomers])
        cache.expect(packs.nodes[:running], key_nodes[:running_packs])
        return flat.unflatten(0, (running_packs, pack_size))

    def narrow_arguments(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The model made its masks and positions for every pack, and not all of them run yet."""
        running_packs = len(args[0])
        narrowed = {
            name: _first_packs(value, running_packs, pack_count) for name, value in kwargs.items()
        }
        return _first_packs(args, running_packs, pack_count), narrowed

    with ExitStack() as hooks:
        hooks.enter_context(watching(module, blocks, RESID, join))
        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(narrow_arguments, with_kwargs=True))
        hooks.enter_context(skipped(list(blocks)[: layers[0]]))
        yield


def _first_packs(argument: Any, count: int, pack_count: int) -> Any:
    """Cut a block's argument down to `count` packs, wherever it has an axis of all packs."""
    if isinstance(argument, tuple):
        return tuple(_first_packs(part, count, pack_count) for part in argument)
    if isinstance(argument, Tensor) and argument.ndim > 1 and len(argument) == pack_count:
        return argument[:count]
    return argument


def only_at(
    tokens: Sequence[int], last_block: nn.Module, d_model: int
) -> AbstractContextManager[None]:
    """Compute the last block's output only at `tokens`, indices into the flattened batch.

    Of any other token, that block needs only the keys and values.
    """

    def project_at_tokens(project: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        index = sent_indices(tokens, inputs.device)
        projected = project(inputs.flatten(0, -2)[index])
        output = projected.new_zeros(*inputs.shape[:-1], projected.shape[-1])
        output.flatten(0, -2)[index.to(output.device)] = projected
        return output

    return wrapped(projections_after_attention(last_block, d_model), project_at_tokens)
