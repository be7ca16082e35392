"""Edited rows as branches of their prompt's own run, which start where their first edit is.

A branch takes the earlier tokens' keys and values, and the stream at its layer, from the unedited
run. Branches share a forward pass in order of that layer, so the batch grows from block to block.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.attention import tree_inputs
from arithlens.engine.forward import forward, skipped, wrapped
from arithlens.engine.limits import Limits, bytes_per_node
from arithlens.engine.readouts import read_with_few_logits
from arithlens.engine.rows import Edit, Result, Row, last_positions
from arithlens.engine.shared_prefixes import SharedPrefixes, Wave
from arithlens.engine.tree import Indices, Packs, along_paths, shared_length
from arithlens.models.components import watch
from arithlens.models.structure import input_device
from arithlens.models.sublayers import projections_after_attention
from arithlens.models.tokens import Tokens
from arithlens.sites import RESID

# A capture is copied as it is stacked and put in order, while the last wave's may still be held.
_COPIES = 5


@dataclass(frozen=True)
class _Branch:
    row: Row
    layer: int
    positions: range
    """From its first edited token to its last token."""

    @classmethod
    def of(cls, row: Row, last_layer: int) -> "_Branch":
        length = len(row.tokens)
        first = min([length - 1, *(min(e.positions[0], e.positions[-1]) for e in row.edits)])
        return cls(row, min([last_layer, *(e.layer for e in row.edits)]), range(first, length))


def waves(
    prompts: Sequence[Tokens], firsts: Sequence[int], limits: Limits, token_bytes: int
) -> Iterator[range]:
    """Runs of `prompts` whose activations from the positions in `firsts` on may be held at once.

    One token's activations, at all layers, take `token_bytes`.
    """
    most_captured = limits.held_bytes // (_COPIES * max(1, token_bytes))
    start = 0
    nodes = 0
    window = 0
    for index, (tokens, first) in enumerate(zip(prompts, firsts, strict=True)):
        cost = len(tokens) - min(first, shared_length(prompts[start], tokens))
        # Every prompt of a wave is captured over the widest window of any.
        captured = (index + 1 - start) * max(window, len(tokens) - first)
        is_full = nodes + cost > limits.tokens_per_pass // 4 or captured > most_captured
        if index > start and is_full:
            yield range(start, index)
            start = index
            nodes = 0
            window = 0
        nodes += cost
        window = max(window, len(tokens) - first)
    yield range(start, len(prompts))


def run_branches(
    module: PreTrainedModel,
    blocks: nn.ModuleList,
    shared: SharedPrefixes,
    rows: Sequence[Row],
    limits: Limits,
) -> Iterator[Result]:
    """Yield the readouts of consecutive `rows`, which are sorted by their tokens."""
    # Each token of a pass keeps its keys and values at every layer.
    most_nodes = max(1, limits.held_bytes // 2 // bytes_per_node(module))
    limits = replace(limits, tokens_per_pass=min(limits.tokens_per_pass, most_nodes))
    by_prompt = {
        tokens: [_Branch.of(row, len(blocks)) for row in own]
        for tokens, own in groupby(rows, key=lambda row: row.tokens)
    }
    prompts = list(by_prompt)
    firsts = [min(branch.positions.start for branch in own) for own in by_prompt.values()]
    d_model = module.config.get_text_config().hidden_size
    stream_bytes = (len(blocks) + 1) * d_model * module.dtype.itemsize
    for some in waves(prompts, firsts, limits, stream_bytes):
        window = max(len(prompts[index]) - firsts[index] for index in some)
        trunks = [Row(prompts[i], last_positions(len(prompts[i]), window)) for i in some]
        wave = shared.prefill(trunks, spare=max(limits.tokens_per_pass, window))
        branches = [branch for trunk in trunks for branch in by_prompt[trunk.tokens]]
        trunk_of = {trunk.tokens: index for index, trunk in enumerate(trunks)}
        for together in _passes(branches, limits):
            order = sorted(range(len(together)), key=lambda index: together[index].layer)
            rising = [together[index] for index in order]
            own = [trunk_of[branch.row.tokens] for branch in rising]
            values = _read_out(module, blocks, wave, rising, own, limits)
            readouts = [values[place] for place in np.argsort(order)]
            yield Result(torch.empty(0), [[]] * len(readouts), [[]] * len(readouts), readouts)
        # Or two waves' keys and values would be held at once.
        del wave


def _passes(branches: list[_Branch], limits: Limits) -> Iterator[list[_Branch]]:
    together: list[_Branch] = []
    nodes = 0
    for branch in branches:
        # Logits need less room here than in decoding, which copies them.
        is_full = len(together) == 2 * limits.rows
        if together and (is_full or nodes + len(branch.positions) > limits.tokens_per_pass):
            yield together
            together, nodes = [], 0
        together.append(branch)
        nodes += len(branch.positions)
    yield together


def _read_out(
    module: PreTrainedModel,
    blocks: nn.ModuleList,
    wave: Wave,
    branches: list[_Branch],
    trunks: list[int],
    limits: Limits,
) -> list[float]:
    """One forward pass. `branches` are in order of layer, and `trunks` are their rows in `wave`."""
    tree, start = wave.tree, wave.tree.size
    paths = np.zeros((len(branches), max(len(b.row.tokens) for b in branches)), np.int64)
    edits: dict[Edit, list[tuple[int, int]]] = defaultdict(list)
    ends = []
    for path, branch, trunk in zip(paths, branches, trunks, strict=True):
        first = branch.positions.start
        added = tree.add(branch.row.tokens[first:], branch.positions, trunk)
        path[:first], path[branch.positions] = tree.paths[trunk][:first], added
        ends.append(added[-1] - start)
        for edit in branch.row.edits:
            touched = (position for position in branch.positions if position in edit.positions)
            edits[edit] += [(added[position - first] - start, position) for position in touched]
    nodes, tree.size = range(start, tree.size), start
    branch_of = np.repeat(range(len(branches)), [len(branch.positions) for branch in branches])

    def path_to(node: int) -> Indices:
        return paths[branch_of[node - start], : tree.depth[node] + 1]

    sight = partial(along_paths, path_to)
    packs = tree.pack(nodes, max(limits.pack, len(nodes) // len(branches) // 2), sight)
    # By node of the packs, whose last one is filled up with repeats.
    own = branch_of[packs.queries.ravel() - start]
    layers = np.array([branch.layer for branch in branches])[own]
    from_end = (
        tree.depth[packs.queries.ravel()] - np.array([b.positions.stop for b in branches])[own]
    )
    streams = wave.activations[layers, np.array(trunks)[own], from_end]
    inputs = {**tree_inputs(module, tree, packs), "past_key_values": wave.cache, "use_cache": True}
    running = [
        end for end, branch in zip(ends, branches, strict=True) if branch.layer < len(blocks)
    ]
    with (
        _joining(module, blocks, wave, nodes, packs, layers, streams),
        _ends_only(blocks[-1], streams.shape[-1], torch.tensor(running, dtype=torch.long)),
    ):
        return read_with_few_logits(
            module,
            [branch.row.readout for branch in branches],
            lambda: forward(module, blocks, inputs, (), ends, edits).logits,
        )


def _joining(
    module: PreTrainedModel,
    blocks: nn.ModuleList,
    wave: Wave,
    nodes: range,
    packs: Packs,
    layers: Indices,
    streams: Tensor,
) -> ExitStack:
    """Hooks that keep each node out of the blocks below its layer, then give it its stream."""
    count, size = packs.queries.shape
    device = input_device(module)
    keys, streams = torch.from_numpy(packs.keys).to(device), streams.to(device)

    def join(layer: int, residual: Tensor) -> Tensor:
        running, started = (int(np.searchsorted(layers, layer, side)) for side in ("left", "right"))
        if layer and running == started:
            return residual
        # The rest of the last pack rides along, and is given its stream again when it starts.
        joining = streams[running : -(-started // size) * size].to(residual)
        flat = torch.cat([residual.flatten(0, 1)[:running], joining])
        wave.cache.expect(nodes[: len(flat)], keys[: len(flat) // size])
        return flat.unflatten(0, (len(flat) // size, size))  # [pack, query, d_model], perhaps empty

    def first_packs(kept: int, given: Any) -> Any:
        if isinstance(given, tuple):
            return tuple(first_packs(kept, each) for each in given)
        by_pack = isinstance(given, Tensor) and given.ndim > 1 and len(given) == count
        return given[:kept] if by_pack else given

    def narrow(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cut = partial(first_packs, len(args[0]))
        return cut(args), {name: cut(given) for name, given in kwargs.items()}

    hooks = ExitStack()
    for handle in watch(module, blocks, RESID, join):
        hooks.enter_context(handle)
    for block in blocks:
        hooks.enter_context(block.register_forward_pre_hook(narrow, with_kwargs=True))
    hooks.enter_context(skipped(list(blocks)[: layers[0]]))
    return hooks


def _ends_only(last_block: nn.Module, d_model: int, ends: Tensor) -> AbstractContextManager[None]:
    """Of any node but a branch's last, the last block needs only the keys and values."""

    def at_ends(product: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        found = product(inputs.flatten(0, -2)[ends])
        output = found.new_zeros(*inputs.shape[:-1], found.shape[-1])
        output.flatten(0, -2)[ends] = found
        return output

    return wrapped(projections_after_attention(last_block, d_model), at_ends)
