"""The training forward pass: shared prefixes, no padding, and logits only where there is a loss."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.attention import prepare_pass
from arithlens.engine.forward import logits_only_at
from arithlens.engine.key_values import NodeCache
from arithlens.engine.tree import Indices, Tree, shared_with_previous
from arithlens.engine.trials import shares_prefixes
from arithlens.models.components import watching
from arithlens.models.linear import float32_head
from arithlens.models.structure import find_blocks, input_device
from arithlens.models.tokens import Tokens
from arithlens.models.transfers import sent, sent_indices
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
"""Takes examples, and a function from a layer to the stream before each of their answer tokens.

That stream is [answer token, d_model].
"""


def sharing_pays(module: PreTrainedModel, examples: Sequence[Example], batch_size: int) -> bool:
    """Whether a tree is exact for this model, and saves more than it costs on a typical batch."""
    rows = sorted(example.inputs for example in examples[:batch_size])
    tree_nodes = sum(map(len, rows)) - sum(shared_with_previous(rows))
    padded_tokens = len(rows) * max(map(len, rows))
    saved = 1 - tree_nodes / padded_tokens
    # Gathering keys grows with the width, and the products that it saves with its square.
    overhead = 16 / module.config.get_text_config().hidden_size
    longest = max(len(example.inputs) for example in examples)
    return saved > overhead and shares_prefixes(module, longest)


def answer_loss(
    model: nn.Module,
    module: PreTrainedModel,
    examples: Sequence[Example],
    share: bool,
    extra: StreamLoss | None = None,
) -> Tensor:
    """Mean cross-entropy over answer tokens, plus `extra`. `model` is `module` in its wrappers."""
    examples = sorted(examples, key=lambda example: example.inputs)
    rows = [example.inputs for example in examples]
    inputs, places = as_tree(module, rows) if share else as_rows(module, rows)

    # An answer token is predicted at the token before it.
    predicting = []
    targets: list[int] = []
    for example, row_places in zip(examples, places, strict=True):
        predicting.append(row_places[len(example.prompt) - 1 :])
        targets += example.answer
    predict = sent(np.concatenate(predicting), input_device(module))

    streams: dict[int, Tensor] = {}

    def keep_stream(layer: int, stream: Tensor) -> Tensor:
        streams[layer] = stream
        return stream

    def stream_before_answers(layer: int) -> Tensor:
        return streams[layer].flatten(0, 1)[predict]

    with logits_only_at(module, predict), float32_head(module), ExitStack() as hooks:
        if extra:
            hooks.enter_context(watching(module, find_blocks(module), RESID, keep_stream))
        logits = model(**inputs).logits[0]
    loss = nn.functional.cross_entropy(logits.float(), sent_indices(targets, logits.device))
    if extra:
        return loss + extra(examples, stream_before_answers)
    return loss


def as_tree(module: PreTrainedModel, rows: list[Tokens]) -> tuple[dict[str, Any], list[Indices]]:
    """As `as_rows`, with sorted rows as a prefix tree."""
    tree = Tree(rows, shared_with_previous(rows))
    packs = tree.pack(range(tree.size), _PACK)
    inputs = prepare_pass(module, tree, packs, NodeCache(tree.size, {}))
    inputs["use_cache"] = False
    return inputs, tree.paths


def as_rows(module: PreTrainedModel, rows: list[Tokens]) -> tuple[dict[str, Any], list[Indices]]:
    """The model's inputs as a plain batch, and each row's tokens as indices into it, flattened."""
    # Filler on the right needs no mask: no real token can see it.
    length = max(map(len, rows))
    tokens = [row + row[-1:] * (length - len(row)) for row in rows]
    places = [index * length + np.arange(len(row)) for index, row in enumerate(rows)]
    return {"input_ids": sent_indices(tokens, input_device(module)), "use_cache": False}, places
