"""A prefix tree over sorted rows, and its packing into attention batches.

Because rows are sorted, those that pass through a node are consecutive. So a node is a token, a
depth and a range of rows, and node k is an ancestor of node q exactly when k is no deeper and its
range holds q's first row. Generated tokens fit the same rule, with a range of one row.

A forward pass takes consecutive nodes:

1. They are cut into packs of equal size, which are stacked as a batch.
2. Each pack lists the nodes whose keys any of its nodes may see.
3. A table says which of the pack's nodes sees which of those keys.

Attention is quadratic only within a pack, so its cost grows linearly with the number of nodes.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Sight:
    """What the nodes of one pack may attend to."""

    keys: Indices
    """[key] nodes that at least one of them sees."""
    visible: NDArray[np.bool_]
    """[query, key]"""


@dataclass(frozen=True)
class Packs:
    """Consecutive nodes cut into equal packs, each with only the keys that it can see."""

    nodes: range
    queries: Indices
    """[pack, query] nodes; the last pack is filled up with repeats of the last node."""
    keys: Indices
    """[pack, key] nodes."""
    visible: NDArray[np.bool_]
    """[pack, query, key]"""


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the longest prefix of both."""
    for length, (mine, theirs) in enumerate(zip(first, second, strict=False)):
        if mine != theirs:
            return length
    return min(len(first), len(second))


def shared_with_previous(rows: Iterable[Sequence[object]]) -> list[int]:
    """For each row, the length of the prefix that it shares with the row before it."""
    lengths = [shared_length(previous, row) for previous, row in pairwise(rows)]
    return [0, *lengths]


def along_paths(path_to: Callable[[int], Indices], queries: Indices) -> Sight:
    """The sight of nodes that no range of rows describes: each sees the nodes on its path."""
    paths = [path_to(node) for node in queries.tolist()]
    keys, key_of_step = np.unique(np.concatenate(paths), return_inverse=True)
    query_of_step = np.repeat(range(len(queries)), [len(path) for path in paths])
    visible = np.zeros((len(queries), len(keys)), np.bool_)
    visible[query_of_step, key_of_step] = True
    return Sight(keys, visible)


class Tree:
    """Nodes are numbered as they are added, and index `token`, `depth` and the two row arrays."""

    def __init__(self, rows: Sequence[Sequence[int]], shared: Sequence[int], spare: int = 0):
        """Row i shares its first `shared[i]` tokens with row i-1; `spare` nodes can be added."""
        self.capacity = sum(map(len, rows)) - sum(shared) + spare
        self.size = 0
        self.token = np.zeros(self.capacity, np.int64)
        self.depth = np.zeros(self.capacity, np.int64)
        self.first_row = np.zeros(self.capacity, np.int64)
        self.last_row = np.zeros(self.capacity, np.int64)
        self.paths: list[Indices] = []
        """Each row's nodes, one for each of its tokens."""
        path = np.zeros(0, np.int64)
        for row, (tokens, common) in enumerate(zip(rows, shared, strict=True)):
            added = self.add(tokens[common:], range(common, len(tokens)), row)
            path = np.concatenate([path[:common], np.arange(added.start, added.stop)])
            self.last_row[path] = row
            self.paths.append(path)

    def add(self, tokens: Sequence[int], depths: Sequence[int], rows: Sequence[int] | int) -> range:
        """Add a node for each token, on one row each, and return the new nodes."""
        start = self.size
        self.size += len(tokens)
        added = slice(start, self.size)
        self.token[added] = tokens
        self.depth[added] = depths
        self.first_row[added] = rows
        self.last_row[added] = rows
        return range(start, self.size)

    def release(self, nodes: range) -> None:
        """Free the last nodes that were added, so that later ones take their place."""
        self.size = nodes.start

    def pack(
        self, nodes: range, pack_size: int, sight_of: Callable[[Indices], Sight] | None = None
    ) -> Packs:
        """Cut `nodes` into packs of at most `pack_size`. By default, a node sees its ancestors."""
        count = math.ceil(len(nodes) / pack_size)
        size = math.ceil(len(nodes) / count)
        filled_up = np.minimum(nodes.start + np.arange(count * size), nodes[-1])
        queries = rearrange(filled_up, "(pack query) -> pack query", pack=count)
        sight_of = sight_of or self._ancestors
        sights = [sight_of(pack) for pack in queries]
        width = max(len(sight.keys) for sight in sights)
        # Unused key slots point at node 0: it is hidden, but unlike empty memory it is finite.
        keys = np.zeros((count, width), np.int64)
        visible = np.zeros((count, size, width), np.bool_)
        for index, sight in enumerate(sights):
            keys[index, : len(sight.keys)] = sight.keys
            visible[index, :, : len(sight.keys)] = sight.visible
        return Packs(nodes, queries, keys, visible)

    def _ancestors(self, queries: Indices) -> Sight:
        rows = self.first_row[queries, None]  # [query, 1]
        # Only an earlier node whose rows overlap the pack's can be an ancestor.
        end = queries.max() + 1
        overlaps = (self.first_row[:end] <= rows.max()) & (self.last_row[:end] >= rows.min())
        candidates = np.flatnonzero(overlaps)
        holds_row = (self.first_row[candidates] <= rows) & (rows <= self.last_row[candidates])
        is_no_deeper = self.depth[candidates] <= self.depth[queries, None]
        visible = holds_row & is_no_deeper
        is_used = visible.any(axis=0)
        return Sight(candidates[is_used], visible[:, is_used])
