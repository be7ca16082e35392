"""The training forward pass: shared prefixes, no padding, and logits only where there is a loss."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.attention import NodeCache, tree_inputs
from arithlens.engine.forward import logits_only_at
from arithlens.engine.tree import Tree, shared_length
from arithlens.engine.trials import shares_prefixes
from arithlens.models.components import watch
from arithlens.models.linear import float32_head
from arithlens.models.structure import find_blocks, input_device
from arithlens.models.tokens import Tokens
from arithlens.sites import RESID

_PACK = 32


@dataclass(frozen=True)
class Example:
    prompt: Tokens
    answer: Tokens
    """The supervised tokens: the answer and the stop token."""

    @property
    def inputs(self) -> Tokens:
        return self.prompt + self.answer[:-1]


StreamLoss = Callable[[Sequence[Example], Callable[[int], Tensor]], Tensor]
"""Takes examples, and a function from a layer to the stream before each of their answer tokens."""


def sharing_pays(module: PreTrainedModel, examples: Sequence[Example], batch_size: int) -> bool:
    """Whether a tree is exact for this model, and saves more than it costs on a typical batch."""
    rows = sorted(example.inputs for example in examples[:batch_size])
    distinct = sum(map(len, rows)) - sum(map(shared_length, rows, rows[1:]))
    saved = 1 - distinct / (len(rows) * max(map(len, rows)))
    # Gathering keys grows with the width, and the products that it saves with its square.
    overhead = 16 / module.config.get_text_config().hidden_size
    return saved > overhead and shares_prefixes(module, max(len(e.inputs) for e in examples))


def answer_loss(
    model: nn.Module,
    module: PreTrainedModel,
    examples: Sequence[Example],
    share: bool,
    extra: StreamLoss | None = None,
) -> Tensor:
    """Mean cross-entropy over answer tokens, plus `extra`. `model` is `module` in its wrappers."""
    examples = sorted(examples, key=lambda example: example.inputs)
    inputs, places = (_as_tree if share else as_rows)(module, [e.inputs for e in examples])
    supervised = np.concatenate(
        [row[len(example.prompt) - 1 :] for row, example in zip(places, examples, strict=True)]
    )
    at = torch.from_numpy(supervised).to(input_device(module))
    streams: dict[int, Tensor] = {}
    with logits_only_at(module, at), float32_head(module), ExitStack() as hooks:
        for handle in (
            watch(module, find_blocks(module), RESID, streams.setdefault) if extra else ()
        ):
            hooks.enter_context(handle)
        logits = model(**inputs).logits[0]
    targets = [token for example in examples for token in example.answer]
    loss = nn.functional.cross_entropy(logits.float(), torch.tensor(targets, device=logits.device))
    return loss + extra(examples, lambda layer: streams[layer].flatten(0, 1)[at]) if extra else loss


def _as_tree(module: PreTrainedModel, rows: list[Tokens]) -> tuple[dict[str, Any], list[Any]]:
    tree = Tree(rows, [0, *map(shared_length, rows, rows[1:])])
    nodes = range(tree.size)
    packs = tree.pack(nodes, _PACK)
    cache = NodeCache(tree.size, {})
    cache.expect(nodes, torch.from_numpy(packs.keys).to(input_device(module)))
    inputs = {**tree_inputs(module, tree, packs), "past_key_values": cache, "use_cache": False}
    return inputs, tree.paths


def as_rows(module: PreTrainedModel, rows: list[Tokens]) -> tuple[dict[str, Any], list[Any]]:
    """The model's inputs as a plain batch, and each row's tokens as indices into it, flattened."""
    # Filler on the right needs no mask: no real token can see it.
    length = max(map(len, rows))
    tokens = torch.tensor([row + row[-1:] * (length - len(row)) for row in rows])
    places = [index * length + np.arange(len(row)) for index, row in enumerate(rows)]
    return {"input_ids": tokens.to(input_device(module)), "use_cache": False}, places
