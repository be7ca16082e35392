from hypothesis import given
from hypothesis import strategies as st

from arithlens.engine.tree import Tree, shared_length

ROWS = st.lists(
    st.lists(st.integers(0, 2), min_size=1, max_size=7).map(tuple), min_size=1, max_size=12
)


def tree_of(rows, spare=0):
    return Tree(rows, [0, *map(shared_length, rows, rows[1:])], spare)


def visible_text(tree, packs):
    """For each query node, the tokens that it can see, which must be at depths 0, 1, 2..."""
    seen = {}
    for queries, keys, visible in zip(packs.queries, packs.keys, packs.visible, strict=True):
        for query, mask in zip(queries, visible, strict=True):
            assert list(tree.depth[keys[mask]]) == list(range(tree.depth[query] + 1))
            seen[query] = tuple(tree.token[keys[mask]])
    return seen


@given(ROWS, st.integers(1, 9), st.integers(1, 20))
def test_each_prefix_is_one_node_that_sees_exactly_itself(rows, pack_size, per_pass):
    rows.sort()
    tree, seen = tree_of(rows), {}
    for start in range(0, tree.size, per_pass):
        seen |= visible_text(tree, tree.pack(range(tree.size)[start : start + per_pass], pack_size))
    prefixes = {row[: end + 1] for row in rows for end in range(len(row))}
    assert sorted(seen.values()) == sorted(prefixes)
    assert [seen[path[-1]] for path in tree.paths] == rows


@given(ROWS, st.integers(1, 9))
def test_generated_tokens_see_only_their_own_row(rows, pack_size):
    rows.sort()
    tree = tree_of(rows, spare=2 * len(rows))
    for active in (range(len(rows)), range(0, len(rows), 2)):
        nodes = tree.add([10 + i for i in active], [len(rows[i]) for i in active], list(active))
        for i in active:
            rows[i] += (10 + i,)
        seen = visible_text(tree, tree.pack(nodes, pack_size))
        assert [seen[node] for node in nodes] == [rows[i] for i in active]
