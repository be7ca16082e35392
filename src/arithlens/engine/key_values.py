"""Attention's keys and values, and a store of them with one slot for each node of a tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from transformers import DynamicCache

from arithlens.engine.tree import Indices
from arithlens.models.transfers import sent


@dataclass(frozen=True)
class KeysAndValues:
    """One block's keys and values. Indexing takes the same part of both."""

    keys: Tensor
    values: Tensor

    def __getitem__(self, index: Any) -> "KeysAndValues":
        return KeysAndValues(self.keys[index], self.values[index])

    @classmethod
    def joined(cls, parts: Sequence["KeysAndValues"], axis: int) -> "KeysAndValues":
        keys = torch.cat([part.keys for part in parts], axis)
        values = torch.cat([part.values for part in parts], axis)
        return cls(keys, values)


ByBlock = dict[int, KeysAndValues]


class NodeCache(DynamicCache):
    """Each block's keys and values as [node, head, d_head].

    A block stores the new nodes before it gathers what each pack sees, so a pack may depend on
    another pack of the same forward pass.
    """

    def __init__(self, capacity: int, prefix: ByBlock):
        """`prefix` comes from `extract`, and fills the first slots."""
        super().__init__()
        self._capacity = capacity
        self._slots = {block: self._slots_after(states) for block, states in prefix.items()}
        self._new_nodes = range(0)
        self.key_nodes = torch.empty(0)
        """[pack, key]: the nodes that each pack of the next forward pass attends to."""

    def expect(self, nodes: range, key_nodes: Tensor) -> None:
        """Say which nodes the next forward pass runs, and which ones its packs attend to."""
        self._new_nodes = nodes
        self.key_nodes = key_nodes

    def extract(self, nodes: Indices) -> ByBlock:
        """Copy the keys and values of `nodes`."""
        index = sent(nodes, self.key_nodes.device)
        return {block: slots[index.to(slots.keys.device)] for block, slots in self._slots.items()}

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """Store [pack, head, query, d_head] states, and return [pack, head, key, d_head] ones."""
        new = KeysAndValues(self._by_node(key_states), self._by_node(value_states))
        if layer_idx not in self._slots:
            self._slots[layer_idx] = self._slots_after(new[:0])
        slots = self._slots[layer_idx]
        nodes = slice(self._new_nodes.start, self._new_nodes.stop)
        slots.keys[nodes] = new.keys
        slots.values[nodes] = new.values
        return self._by_pack(slots.keys), self._by_pack(slots.values)

    def _by_node(self, states: Tensor) -> Tensor:
        """Lay the packs end to end, without the repeats that fill up the last."""
        flat = rearrange(states, "pack head query d_head -> (pack query) head d_head")
        return flat[: len(self._new_nodes)]

    def _by_pack(self, slots: Tensor) -> Tensor:
        gathered = slots.index_select(0, self.key_nodes.flatten().to(slots.device))
        return rearrange(
            gathered, "(pack key) head d_head -> pack head key d_head", pack=len(self.key_nodes)
        )

    def _slots_after(self, prefix: KeysAndValues) -> KeysAndValues:
        """Make one block's slots, of which the first hold `prefix`."""

        def with_room(states: Tensor) -> Tensor:
            slots = states.new_empty((self._capacity, *states.shape[1:]))
            slots[: len(states)] = states
            return slots

        return KeysAndValues(with_room(prefix.keys), with_room(prefix.values))
