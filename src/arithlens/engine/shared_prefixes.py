"""The fast path: each distinct prefix goes through the model once.

1. Sorted rows are cut into waves, whose keys and values fit in memory together.
2. A wave's rows become a prefix tree. What its first row shares with the last row of the wave
   before is not run again: those keys and values carry over.
3. The other nodes run in order, a pass at a time. Activations are captured on the way, and a row
   chooses its first new token in the pass that holds its last one.
4. Each decoding step adds one node for each unfinished row, and runs them in one pass.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.attention import prepare_pass
from arithlens.engine.decoding import Continuations
from arithlens.engine.forward import Edits, Pass, Request, forward
from arithlens.engine.key_values import ByBlock, NodeCache
from arithlens.engine.limits import Limits, bytes_per_node
from arithlens.engine.lower_blocks import LowerBlocks
from arithlens.engine.rows import Decoding, Result, Row
from arithlens.engine.tree import Indices, Packs, Tree, shared_length, shared_with_previous
from arithlens.models.tokens import Tokens
from arithlens.progress import Advance, ignore_progress

_NO_NODES = np.zeros(0, np.int64)


def steps(row: Row) -> Sequence[Hashable]:
    """What two rows must agree on, token by token, to share a prefix."""
    if not row.edits:
        return row.tokens
    row_steps: list[Hashable] = []
    for position, token in enumerate(row.tokens):
        edits = row.edits_at(position)
        row_steps.append((token, edits) if edits else token)
    return row_steps


@dataclass
class Wave:
    """Rows that run together, on one tree and one store of keys and values."""

    rows: Sequence[Row]
    tree: Tree
    cache: NodeCache
    activations: Tensor
    """[layer, row, position, width], once the prompts have run."""

    def edits_among(self, nodes: range) -> Edits:
        """The edits of a forward pass over `nodes`. All rows through a node edit it alike."""
        edits: Edits = defaultdict(list)
        if not any(row.edits for row in self.rows):
            return edits
        for index, node in enumerate(nodes):
            position = int(self.tree.depth[node])
            row = self.rows[self.tree.first_row[node]]
            for edit in row.edits_at(position):
                edits[edit].append((index, position))
        return edits

    def text_up_to(self, node: int, continuations: Continuations | None) -> Tokens:
        """The tokens from the root to `node`, of which the last may be generated ones."""
        row = self.tree.first_row[node]
        tokens = self.rows[row].tokens
        if continuations:
            tokens += tuple(continuations.tokens[row])
        return tokens[: self.tree.depth[node] + 1]


class SharedPrefixes:
    """Runs sorted rows in waves of bounded memory; a prefix carries over from wave to wave."""

    def __init__(self, module: PreTrainedModel, blocks: nn.ModuleList, limits: Limits):
        self._module = module
        self._blocks = blocks
        self._limits = limits
        self._last_row = Row(())
        self._last_row_states: ByBlock = {}
        self._first_edit = 0
        self._lower: LowerBlocks | None = None

    def run(
        self, rows: Sequence[Row], decoding: Decoding | None, advance: Advance, first_edit: int = 0
    ) -> Iterator[Result]:
        """Yield the results of consecutive waves of `rows`.

        The blocks below the layer `first_edit` are shared even between rows whose edits differ.
        """
        self._start_at(first_edit)
        shared = shared_with_previous(map(steps, rows))
        for wave in self._cut_into_waves(rows, shared, decoding):
            # A wave's first row starts a new tree.
            shared_in_wave = [0, *shared[wave][1:]]
            yield self._run_wave(rows[wave], shared_in_wave, decoding, advance)

    def prefill(self, rows: list[Row], spare: int) -> Wave:
        """Run sorted rows as one wave, and keep their keys and values for `spare` more nodes."""
        self._start_at(0)
        shared = shared_with_previous(map(steps, rows))
        return self._run_prompts(rows, shared, spare, None, ignore_progress)

    @property
    def _most_nodes(self) -> int:
        """How many nodes' keys and values may be held at once."""
        return self._limits.key_value_bytes // bytes_per_node(self._module)

    def _start_at(self, layer: int) -> None:
        if layer == self._first_edit:
            return
        self._first_edit = layer
        # What would carry over has keys and values for other blocks.
        self._last_row = Row(())
        self._last_row_states = {}
        self._lower = None

    def _cut_into_waves(
        self, rows: Sequence[Row], shared: list[int], decoding: Decoding | None
    ) -> Iterator[slice]:
        most_nodes = self._most_nodes
        if not decoding:
            most_nodes = min(most_nodes, self._limits.tokens_per_pass)
        fed_back = _fed_back(decoding)
        start = 0
        nodes = 0
        for index, row in enumerate(rows):
            new_nodes = len(row.tokens) - shared[index] + fed_back
            is_full = nodes + new_nodes > most_nodes or index - start == self._limits.rows
            if index > start and is_full:
                yield slice(start, index)
                start = index
                nodes = 0
            nodes += new_nodes
        yield slice(start, len(rows))

    def _run_wave(
        self, rows: Sequence[Row], shared: list[int], decoding: Decoding | None, advance: Advance
    ) -> Result:
        if not decoding:
            wave = self._run_prompts(rows, shared, 0, None, advance)
            return Result.undecoded(wave.activations, [math.nan] * len(rows))
        continuations = Continuations(rows, decoding)
        spare = len(rows) * _fed_back(decoding)
        wave = self._run_prompts(rows, shared, spare, continuations, advance)
        self._decode(wave, continuations)
        return continuations.result(wave.activations)

    def _run_prompts(
        self,
        rows: Sequence[Row],
        shared: list[int],
        spare: int,
        continuations: Continuations | None,
        advance: Advance,
    ) -> Wave:
        """Capture each row's positions, and give any `continuations` their first tokens."""
        tree = Tree([row.tokens for row in rows], shared, spare)
        by_row = [path[list(row.positions)] for row, path in zip(rows, tree.paths, strict=True)]
        read = np.concatenate(by_row)
        ends = np.array([path[-1] for path in tree.paths]) if continuations else _NO_NODES

        carried = self._carried_over(rows[0], wanted=np.concatenate([read, ends]))
        prefix = {block: states[:carried] for block, states in self._last_row_states.items()}
        wave = Wave(rows, tree, NodeCache(tree.capacity, prefix), torch.empty(0))
        self._make_room_in_lower_blocks(tree.capacity)

        activations = torch.empty(0, 0, 0)  # [layer, read, width]
        shortest_row = min(map(len, tree.paths))
        pack_size = max(self._limits.pack, shortest_row // 2)
        for nodes in _even_parts(range(carried, tree.size), self._limits.tokens_per_pass):
            reading = _places_within(read, nodes)
            ending = _places_within(ends, nodes)
            done = self._forward(wave, nodes, pack_size, read[reading], ends[ending])
            if len(reading):
                if not len(activations):
                    layers, _, width = done.activations.shape
                    activations = done.activations.new_empty(layers, len(read), width)
                activations[:, torch.from_numpy(reading)] = done.activations
            if continuations:
                continuations.advance(ending.tolist(), done.logits)
            advance(len(rows) * len(nodes) / (tree.size - carried))

        self._last_row_states = wave.cache.extract(tree.paths[-1])
        self._last_row = rows[-1]
        # Not einops, which cannot split an empty axis.
        layers, _, width = activations.shape
        wave.activations = activations.view(layers, len(rows), len(rows[0].positions), width)
        return wave

    def _carried_over(self, first_row: Row, wanted: Indices) -> int:
        """How many of a tree's first nodes need not run, as the last wave has run them."""
        shared = shared_length(steps(self._last_row), steps(first_row))
        # Only keys and values carry over, so a node whose output is `wanted` runs again.
        return int(wanted.min(initial=shared))

    def _make_room_in_lower_blocks(self, nodes: int) -> None:
        if not self._first_edit or (self._lower and self._lower.room >= nodes):
            return
        # With room for the next few waves, which go on from the same prefixes.
        capacity = max(nodes, min(self._most_nodes, 4 * nodes))
        self._lower = LowerBlocks(self._module, self._blocks, self._first_edit, capacity)

    def _decode(self, wave: Wave, continuations: Continuations) -> None:
        """Finish the continuations, which have their first tokens."""
        leaders = continuations.leaders(prompt_ends=[path[-1] for path in wave.tree.paths])
        active = sorted(set(leaders.values()))
        while active:
            latest = [continuations.tokens[row][-1] for row in active]
            depths = [continuations.length(row) - 1 for row in active]
            nodes = wave.tree.add(latest, depths, active)
            predict = np.arange(nodes.start, nodes.stop)
            pack_size = self._limits.decode_pack
            done = self._forward(wave, nodes, pack_size, _NO_NODES, predict, continuations)
            continuations.advance(active, done.logits)
            active = continuations.unfinished(active)
        continuations.follow(leaders)

    def _forward(
        self,
        wave: Wave,
        nodes: range,
        pack_size: int,
        read: Indices,
        predict: Indices,
        continuations: Continuations | None = None,
    ) -> Pass:
        """Run `nodes`, capture those in `read`, and compute logits after those in `predict`."""
        packs = wave.tree.pack(nodes, pack_size)
        inputs = prepare_pass(self._module, wave.tree, packs, wave.cache)
        request = Request(
            read=(read - nodes.start).tolist(),
            predict=(predict - nodes.start).tolist(),
            edits=wave.edits_among(nodes),
            components=wave.rows[0].components,
        )
        with self._above_lower_blocks(wave, packs, pack_size, continuations):
            return forward(self._module, self._blocks, inputs, request)

    def _above_lower_blocks(
        self, wave: Wave, packs: Packs, pack_size: int, continuations: Continuations | None
    ) -> AbstractContextManager[None]:
        if self._lower is None:
            return nullcontext()
        texts = [wave.text_up_to(node, continuations) for node in packs.nodes]
        return self._lower.done_for(texts, packs.queries - packs.nodes.start, pack_size)


def _fed_back(decoding: Decoding | None) -> int:
    """How many nodes a row's continuation may add. Its last token is chosen, and never run."""
    return decoding.max_new_tokens - 1 if decoding else 0


def _places_within(candidates: Indices, nodes: range) -> Indices:
    """The places in `candidates` that hold one of `nodes`."""
    return np.flatnonzero((candidates >= nodes.start) & (candidates < nodes.stop))


def _even_parts(nodes: range, most: int) -> list[range]:
    """Cut `nodes` into equal parts of about `most` or fewer."""
    if not nodes:
        return []
    # A little over the limit is cheaper than a second read of the weights.
    count = max(1, round(len(nodes) / most + 0.25))
    size = math.ceil(len(nodes) / count)
    return [nodes[start : start + size] for start in range(0, len(nodes), size)]
