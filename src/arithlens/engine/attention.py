"""Tree attention on an unmodified model: the masks, and the keys and values behind them."""

import inspect
from typing import Any

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from arithlens.engine.tree import Indices, Packs, Tree
from arithlens.models.structure import input_device, rope_switch


def why_no_tree_mask(module: PreTrainedModel, longest_row: int) -> str | None:
    """None if tokens meet only in attention that obeys a given mask and given positions."""
    config = module.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if module._is_stateful or not layer_types <= {"full_attention", "sliding_attention"}:
        return "not all of the model's layers are full or sliding attention"
    if "position_ids" not in inspect.signature(module.forward).parameters:
        return "the model takes no positions"
    if not module.is_backend_compatible():
        return "transformers does not mark the model's attention as replaceable"
    if config._attn_implementation not in ("eager", "sdpa"):
        return f"the model's attention is {config._attn_implementation}, and not eager or sdpa"
    switch = rope_switch(config)
    if switch is not None and longest_row > switch:
        return f"the model rescales its positions past {switch:,} tokens"
    return None


def tree_inputs(module: PreTrainedModel, tree: Tree, packs: Packs) -> dict[str, Any]:
    """The model's keyword arguments for one forward pass over `packs`."""
    tokens = torch.from_numpy(tree.token[packs.queries]).to(input_device(module))
    depths = tree.depth[packs.queries], tree.depth[packs.keys]
    return {"input_ids": tokens, **masked_inputs(module, *depths, packs.visible)}


def masked_inputs(
    module: PreTrainedModel, depth: Indices, key_depth: Indices, visible: NDArray[np.bool_]
) -> dict[str, Any]:
    """Positions and masks, from the positions of queries and keys and [batch, query, key] sight."""
    device = input_device(module)

    def additive(visible: Any) -> Tensor:
        # Eager attention adds the mask to its scores, so a boolean one would be silently wrong.
        hidden = torch.from_numpy(~visible[:, None]).to(device)
        mask = torch.zeros(hidden.shape, dtype=module.dtype, device=device)
        return mask.masked_fill_(hidden, torch.finfo(module.dtype).min)

    config = module.config.get_text_config()
    mask: Tensor | dict[str, Tensor] = additive(visible)
    # A 4-D mask replaces the model's own, sliding window included.
    window = getattr(config, "sliding_window", None)
    layer_types = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    if window and depth.max() >= window and "sliding_attention" in layer_types:
        distance = depth[:, :, None] - key_depth[:, None, :]
        sliding = additive(visible & (distance < window))
        if "full_attention" in layer_types:
            mask = {"full_attention": additive(visible), "sliding_attention": sliding}
        else:
            mask = sliding
    return {"position_ids": torch.from_numpy(depth).to(device), "attention_mask": mask}


class NodeCache(DynamicCache):
    """Keys and values with one slot per tree node.

    Each layer stores the new nodes before it gathers what each pack sees, so a pack may depend
    on another pack of the same forward pass.
    """

    def __init__(self, capacity: int, prefix: dict[int, list[Tensor]]):
        """`prefix` comes from `extract`, and fills the first slots."""
        super().__init__()
        self._capacity = capacity
        self._slots = {layer: [self._room(s) for s in pair] for layer, pair in prefix.items()}
        self._nodes = range(0)
        self._keys = torch.empty(0)

    def expect(self, nodes: range, keys: Tensor) -> None:
        self._nodes, self._keys = nodes, keys

    def extract(self, nodes: Indices) -> dict[int, list[Tensor]]:
        index = torch.from_numpy(nodes).to(self._keys.device)
        return {layer: [s[index.to(s.device)] for s in pair] for layer, pair in self._slots.items()}

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        nodes = self._nodes
        by_node = "pack head query d_head -> (pack query) head d_head"
        fresh = [rearrange(s, by_node)[: len(nodes)] for s in (key_states, value_states)]
        if layer_idx not in self._slots:
            self._slots[layer_idx] = [self._room(states[:0]) for states in fresh]
        gathered = []
        for slots, states in zip(self._slots[layer_idx], fresh, strict=True):
            slots[nodes.start : nodes.stop] = states
            seen = slots.index_select(0, self._keys.flatten().to(slots.device))
            by_pack = "(pack key) head d_head -> pack head key d_head"
            gathered.append(rearrange(seen, by_pack, pack=len(self._keys)))
        return gathered[0], gathered[1]

    def _room(self, first: Tensor) -> Tensor:
        slots = first.new_empty((self._capacity, *first.shape[1:]))
        slots[: len(first)] = first
        return slots
