"""The blocks below every edit, which run once for each distinct sequence of tokens.

No edit reaches them, so rows that differ only in their edits share this work, for as long as they
also write the same tokens.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.attention import NodeCache, tree_inputs
from arithlens.engine.forward import forward, skipped
from arithlens.engine.tree import Indices, Tree, along_paths
from arithlens.models.components import watch
from arithlens.models.structure import input_device
from arithlens.models.tokens import Tokens
from arithlens.sites import RESID


class LowerBlocks:
    def __init__(self, module: PreTrainedModel, blocks: nn.ModuleList, layer: int, capacity: int):
        self._module, self._blocks, self._layer = module, blocks, layer
        self._tree, self._cache = Tree([], [], capacity), NodeCache(capacity, {})
        self._children: dict[tuple[int, int], int] = {}
        self._paths: list[Indices] = []
        self._streams = torch.empty(0)

    @property
    def room(self) -> int:
        return self._tree.capacity - self._tree.size

    @contextmanager
    def done_for(self, sequences: Sequence[Tokens], slots: Indices, pack: int) -> Iterator[None]:
        """Within it, a forward pass starts above these blocks.

        `slots` is [batch, token]: which of `sequences` ends in each of that pass's tokens.
        """
        start = self._tree.size
        ends = np.array(list(map(self._node_of, sequences)))
        if new := range(start, self._tree.size):
            self._run(new, pack)
        given = self._streams[torch.from_numpy(ends[slots]).to(self._streams.device)]
        with self._only(self._blocks[self._layer :], given.to):
            yield

    def _node_of(self, tokens: Tokens) -> int:
        node = -1
        for depth, token in enumerate(tokens):
            if (node, token) not in self._children:
                (child,) = self._tree.add([token], [depth], 0)
                self._children[node, token] = child
                self._paths.append(
                    np.append(self._paths[node], child) if depth else np.array([child])
                )
            node = self._children[node, token]
        return node

    def _run(self, nodes: range, pack: int) -> None:
        def keep(stream: Tensor) -> Tensor:
            if not len(self._streams):
                self._streams = stream.new_empty(self._tree.capacity, stream.shape[-1])
            self._streams[nodes.start : nodes.stop] = stream.flatten(0, 1)[: len(nodes)]
            return stream

        packs = self._tree.pack(nodes, pack, partial(along_paths, self._paths.__getitem__))
        self._cache.expect(nodes, torch.from_numpy(packs.keys).to(input_device(self._module)))
        inputs = tree_inputs(self._module, self._tree, packs)
        inputs |= {"past_key_values": self._cache, "use_cache": True}
        with self._only(self._blocks[: self._layer], keep):
            forward(self._module, self._blocks, inputs, (), (), {})

    def _only(self, running: nn.ModuleList, change: Callable[[Tensor], Tensor]) -> ExitStack:
        """Skip all other blocks, and pass the stream between the two kinds through `change`."""
        hooks = ExitStack()
        for handle in watch(
            self._module, self._blocks, RESID, lambda k, x: change(x) if k == self._layer else x
        ):
            hooks.enter_context(handle)
        hooks.enter_context(skipped(set(self._blocks) - set(running)))
        return hooks
