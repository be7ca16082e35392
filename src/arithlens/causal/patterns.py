"""Attention patterns: which tokens a head reads from."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from arithlens.engine.engine import Engine
from arithlens.engine.forward import logits_only_at
from arithlens.engine.kernels import fast_inference
from arithlens.engine.limits import Limits
from arithlens.engine.tree import Indices
from arithlens.models.components import sublayers_of
from arithlens.models.loading import LanguageModel
from arithlens.models.tokens import Tokens
from arithlens.sites import HEAD


def mean_patterns(
    model: LanguageModel, prompts: Sequence[Tokens], heads: Sequence[tuple[int, int]], queries: int
) -> NDArray[np.float32] | None:
    """[head, query, key] for the last `queries` tokens of prompts of one length.

    `heads` are blocks and indices. None if the model's attention does not return its weights.
    """
    engine = Engine.of(model)
    module = engine.module
    sublayers = sublayers_of(module, HEAD)
    tokens = torch.tensor(prompts, device=engine.device)
    sums: dict[int, Tensor] = {}

    def keep(place: int, index: int, attention: nn.Module, args: Any, output: Any) -> None:
        weights = output[-1]
        if getattr(weights, "ndim", 0) == 4 and weights.shape[-1] == tokens.shape[1]:
            sums[place] = weights[:, index, -queries:].float().sum(0).cpu()

    def summed(rows: Indices) -> list[Tensor]:
        sums.clear()
        module(input_ids=tokens[rows], use_cache=False)
        return [sums[place] for place in sorted(sums)]

    def size(limits: Limits) -> int:
        return limits.tokens_per_pass // 4 // tokens.shape[1]

    with ExitStack() as changes, fast_inference(module):
        # Only the eager kind computes the weights.
        changes.callback(module.set_attn_implementation, module.config._attn_implementation)
        module.set_attn_implementation("eager")
        for place, (block, index) in enumerate(heads):
            attention = engine.blocks[block].get_submodule(sublayers[block].name)
            changes.enter_context(attention.register_forward_hook(partial(keep, place, index)))
        changes.enter_context(logits_only_at(module, torch.zeros(0, dtype=torch.long)))
        batches = list(engine.in_batches(len(prompts), size, summed))
    if len(batches[0]) < len(heads):
        return None
    return (torch.stack(list(map(torch.stack, batches))).sum(0) / len(prompts)).numpy()
