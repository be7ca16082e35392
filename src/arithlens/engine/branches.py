"""Edited rows as branches of their prompt's own run, which start where their first edit is.

1. The unedited prompts, or trunks, run in waves. A wave keeps its keys and values, and its streams
   from the earliest edited token on.
2. Each row adds nodes to the wave's tree, from its first edited token to its last token. They see
   the trunk's nodes for all earlier tokens.
3. Branches share a forward pass in order of their first edited layer. Each joins the batch there,
   with its trunk's stream, so one read of the weights serves them all (see `joining`).
4. Each branch's readout is taken from the logits after its last token.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.attention import prepare_pass
from arithlens.engine.forward import Edits, Request, forward
from arithlens.engine.joining import joining, only_at
from arithlens.engine.limits import Limits, bytes_per_node
from arithlens.engine.readouts import read_with_few_logits
from arithlens.engine.rows import Result, Row, last_positions
from arithlens.engine.shared_prefixes import SharedPrefixes, Wave
from arithlens.engine.tree import Indices, Tree, along_paths, shared_length
from arithlens.models.tokens import Tokens

# A capture is copied as it is stacked and put in order, while the last wave's may still be held.
_COPIES = 5


@dataclass(frozen=True)
class _Branch:
    row: Row
    layer: int
    """Its first edited layer."""
    positions: range
    """From its first edited token to its last token."""

    @classmethod
    def of(cls, row: Row, last_layer: int) -> "_Branch":
        layer = last_layer
        first = len(row.tokens) - 1
        for edit in row.edits:
            layer = min(layer, edit.layer)
            first = min(first, edit.first_position)
        return cls(row, layer, range(first, len(row.tokens)))


class _BranchNodes:
    """The nodes that branches add to their wave's tree, for one forward pass."""

    def __init__(self, tree: Tree, branches: list[_Branch], trunks: list[int]):
        """`trunks` gives each branch's row in the tree."""
        self._tree = tree
        longest = max(len(branch.row.tokens) for branch in branches)
        self._paths = np.zeros((len(branches), longest), np.int64)
        start = tree.size
        for path, branch, trunk in zip(self._paths, branches, trunks, strict=True):
            first = branch.positions.start
            path[:first] = tree.paths[trunk][:first]
            path[branch.positions] = tree.add(branch.row.tokens[first:], branch.positions, trunk)
        self.nodes = range(start, tree.size)

        lengths = [len(branch.positions) for branch in branches]
        self._branch_of = np.repeat(range(len(branches)), lengths)
        self.ends: list[int] = (np.cumsum(lengths) - 1).tolist()
        """The index of each branch's last token in the pass."""

    def branch_of(self, nodes: Indices) -> Indices:
        return self._branch_of[nodes - self.nodes.start]

    def path_to(self, node: int) -> Indices:
        branch = self._branch_of[node - self.nodes.start]
        return self._paths[branch, : self._tree.depth[node] + 1]


def waves(
    prompts: Sequence[Tokens], firsts: Sequence[int], limits: Limits, token_bytes: int
) -> Iterator[range]:
    """Cut `prompts` into runs whose activations, from the positions in `firsts` on, fit at once.

    One token's activations, at all layers, take `token_bytes`.
    """
    most_captured = limits.held_bytes // (_COPIES * max(1, token_bytes))
    most_nodes = limits.tokens_per_pass // 4
    start = 0
    nodes = 0
    widest_window = 0
    for index, (tokens, first) in enumerate(zip(prompts, firsts, strict=True)):
        window = len(tokens) - first
        new_nodes = len(tokens) - min(first, shared_length(prompts[start], tokens))
        # Every prompt of a wave is captured over the widest window of any.
        captured = (index + 1 - start) * max(widest_window, window)
        is_full = nodes + new_nodes > most_nodes or captured > most_captured
        if index > start and is_full:
            yield range(start, index)
            start = index
            nodes = 0
            widest_window = 0
        nodes += new_nodes
        widest_window = max(widest_window, window)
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

    branches_of: dict[Tokens, list[_Branch]] = defaultdict(list)
    for row in rows:
        branches_of[row.tokens].append(_Branch.of(row, last_layer=len(blocks)))
    prompts = list(branches_of)
    firsts = [_first_position(branches_of[prompt]) for prompt in prompts]

    d_model = module.config.get_text_config().hidden_size
    stream_bytes = (len(blocks) + 1) * d_model * module.dtype.itemsize
    for indices in waves(prompts, firsts, limits, stream_bytes):
        window = max(len(prompts[index]) - firsts[index] for index in indices)
        trunks = []
        branches = []
        for prompt in prompts[indices.start : indices.stop]:
            trunks.append(Row(prompt, last_positions(len(prompt), window)))
            branches += branches_of[prompt]
        wave = shared.prefill(trunks, spare=max(limits.tokens_per_pass, window))
        for batch in _cut_into_passes(branches, limits):
            yield Result.undecoded(torch.empty(0), _read_out(module, blocks, wave, batch, limits))
        # Or two waves' keys and values would be held at once.
        del wave


def _first_position(branches: list[_Branch]) -> int:
    return min(branch.positions.start for branch in branches)


def _cut_into_passes(branches: list[_Branch], limits: Limits) -> Iterator[list[_Branch]]:
    # Logits need less room here than in decoding, which copies them.
    most_branches = 2 * limits.rows
    batch: list[_Branch] = []
    nodes = 0
    for branch in branches:
        new_nodes = len(branch.positions)
        is_full = len(batch) == most_branches or nodes + new_nodes > limits.tokens_per_pass
        if batch and is_full:
            yield batch
            batch = []
            nodes = 0
        batch.append(branch)
        nodes += new_nodes
    yield batch


def _read_out(
    module: PreTrainedModel,
    blocks: nn.ModuleList,
    wave: Wave,
    branches: list[_Branch],
    limits: Limits,
) -> list[float]:
    """Each branch's readout, from one forward pass."""
    order = np.argsort([branch.layer for branch in branches], kind="stable")
    by_layer = [branches[index] for index in order]
    readouts = np.empty(len(branches))
    readouts[order] = _read_out_by_layer(module, blocks, wave, by_layer, limits)
    return readouts.tolist()


def _read_out_by_layer(
    module: PreTrainedModel,
    blocks: nn.ModuleList,
    wave: Wave,
    branches: list[_Branch],
    limits: Limits,
) -> list[float]:
    """As `_read_out`, for branches that are in order of layer."""
    tree = wave.tree
    trunk_of = {row.tokens: index for index, row in enumerate(wave.rows)}
    trunks = [trunk_of[branch.row.tokens] for branch in branches]
    added = _BranchNodes(tree, branches, trunks)
    mean_length = len(added.nodes) // len(branches)
    pack_size = max(limits.pack, mean_length // 2)
    packs = tree.pack(added.nodes, pack_size, partial(along_paths, added.path_to))
    inputs = prepare_pass(module, tree, packs, wave.cache)

    # Where each token of the pass finds its stream among the trunks' activations.
    queries = packs.queries.ravel()
    branch_of = added.branch_of(queries)
    layers = np.array([branch.layer for branch in branches])[branch_of]
    lengths = np.array([branch.positions.stop for branch in branches])[branch_of]
    from_end = tree.depth[queries] - lengths
    streams = wave.activations[layers, np.array(trunks)[branch_of], from_end]
    # The wave's next pass takes the same nodes.
    tree.release(added.nodes)

    # A branch that joins after the last block has no token in that block.
    in_last_block = sum(branch.layer < len(blocks) for branch in branches)
    request = Request(predict=added.ends, edits=_edits(branches))

    def logits() -> Tensor:
        return forward(module, blocks, inputs, request).logits

    with (
        joining(module, blocks, wave.cache, packs, layers, streams),
        only_at(added.ends[:in_last_block], blocks[-1], d_model=streams.shape[-1]),
    ):
        return read_with_few_logits(module, [branch.row.readout for branch in branches], logits)


def _edits(branches: list[_Branch]) -> Edits:
    """The edits of a forward pass that holds the branches' tokens end to end."""
    edits: Edits = defaultdict(list)
    start = 0
    for branch in branches:
        for edit in branch.row.edits:
            edits[edit] += edit.tokens_among(branch.positions, start)
        start += len(branch.positions)
    return edits
