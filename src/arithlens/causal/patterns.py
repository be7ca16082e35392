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
from arithlens.sites import HEAD, Site


def mean_patterns(
    model: LanguageModel, prompts: Sequence[Tokens], heads: Sequence[Site], queries: int
) -> NDArray[np.float32] | None:
    """[head, query, key] attention weights at the last `queries` tokens, averaged over `prompts`.

    The prompts have one length. None if the model's attention does not return its weights.
    """
    engine = Engine.of(model)
    module = engine.module
    sublayers = sublayers_of(module, HEAD)
    tokens = torch.tensor(prompts, device=engine.device)
    # By a head's number in `heads`, summed over the batch that is running.
    sums: dict[int, Tensor] = {}

    def keep(number: int, attention: nn.Module, args: Any, output: Any) -> None:
        weights = output[-1]
        if getattr(weights, "ndim", 0) == 4 and weights.shape[-1] == tokens.shape[1]:
            sums[number] = weights[:, heads[number].index, -queries:].float().sum(0)

    def summed(rows: Indices) -> list[Tensor]:
        sums.clear()
        module(input_ids=tokens[rows], use_cache=False)
        return [sums[number].cpu() for number in sorted(sums)]

    def size(limits: Limits) -> int:
        return limits.tokens_per_pass // 4 // tokens.shape[1]

    with ExitStack() as changes, fast_inference(module):
        # Only the eager kind computes the weights.
        changes.callback(module.set_attn_implementation, module.config._attn_implementation)
        module.set_attn_implementation("eager")
        for number, head in enumerate(heads):
            attention = engine.blocks[head.layer].get_submodule(sublayers[head.layer].name)
            changes.enter_context(attention.register_forward_hook(partial(keep, number)))
        changes.enter_context(logits_only_at(module, torch.zeros(0, dtype=torch.long)))
        batches = list(engine.in_batches(len(prompts), size, summed))
    if len(batches[0]) < len(heads):
        return None
    by_batch = torch.stack([torch.stack(by_head) for by_head in batches])
    return (by_batch.sum(0) / len(prompts)).numpy()
