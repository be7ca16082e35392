"""The blocks below every edit, which run once for each distinct sequence of tokens.

No edit reaches them, so rows that differ only in their edits share this work, for as long as they
also write the same tokens. Before each forward pass:

1. Its tokens are looked up in a prefix tree of text alone, which knows no edits.
2. Any that are new to that tree run through the lower blocks, and their streams are stored.
3. The pass itself skips the lower blocks, and starts from the stored streams.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.attention import prepare_pass
from arithlens.engine.forward import Request, forward
from arithlens.engine.key_values import NodeCache
from arithlens.engine.tree import Indices, Tree, along_paths
from arithlens.models.components import watching
from arithlens.models.overrides import skipped
from arithlens.models.tokens import Tokens
from arithlens.models.transfers import sent
from arithlens.sites import RESID

_ROOT = -1
"""The parent of every first token."""


class LowerBlocks:
    """The blocks below `layer`, with what they gave for up to `capacity` distinct prefixes."""

    def __init__(self, module: PreTrainedModel, blocks: nn.ModuleList, layer: int, capacity: int):
        self._module = module
        self._blocks = blocks
        self._layer = layer
        self._tree = Tree([], [], capacity)
        self._cache = NodeCache(capacity, {})
        self._children: dict[tuple[int, int], int] = {}
        """By parent and token."""
        self._paths: dict[int, Indices] = {_ROOT: np.zeros(0, np.int64)}
        self._streams = torch.empty(0)
        """[node, d_model] at `layer`."""

    @property
    def room(self) -> int:
        return self._tree.capacity - self._tree.size

    @contextmanager
    def done_for(self, texts: Sequence[Tokens], slots: Indices, pack_size: int) -> Iterator[None]:
        """Within it, a forward pass starts above these blocks.

        `slots` is [batch, token]: which of `texts` ends in each of that pass's tokens.
        """
        size_before = self._tree.size
        ends = np.array([self._find_or_add(text) for text in texts])
        if self._tree.size > size_before:
            self._run(range(size_before, self._tree.size), pack_size)
        stored = self._streams[sent(ends[slots], self._streams.device)]

        def replace_stream(stream: Tensor) -> Tensor:
            return stored.to(stream)

        with self._at_boundary(replace_stream), skipped(list(self._blocks)[: self._layer]):
            yield

    def _find_or_add(self, text: Tokens) -> int:
        """The node of the text's last token."""
        node = _ROOT
        for depth, token in enumerate(text):
            if (node, token) not in self._children:
                (child,) = self._tree.add([token], [depth], rows=0)
                self._children[node, token] = child
                self._paths[child] = np.append(self._paths[node], child)
            node = self._children[node, token]
        return node

    def _path_to(self, node: int) -> Indices:
        return self._paths[node]

    def _run(self, nodes: range, pack_size: int) -> None:
        def store(stream: Tensor) -> Tensor:
            if not len(self._streams):
                self._streams = stream.new_empty(self._tree.capacity, stream.shape[-1])
            self._streams[nodes.start : nodes.stop] = stream.flatten(0, 1)[: len(nodes)]
            return stream

        packs = self._tree.pack(nodes, pack_size, partial(along_paths, self._path_to))
        inputs = prepare_pass(self._module, self._tree, packs, self._cache)
        with self._at_boundary(store), skipped(list(self._blocks)[self._layer :]):
            forward(self._module, self._blocks, inputs, Request())

    @contextmanager
    def _at_boundary(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Pass the [batch, token, d_model] stream above these blocks through `change`."""

        def visit(layer: int, stream: Tensor) -> Tensor:
            return change(stream) if layer == self._layer else stream

        with watching(self._module, self._blocks, RESID, visit):
            yield
