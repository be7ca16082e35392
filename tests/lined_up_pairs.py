"""Pairs over plain arrays of tokens, for the tests of interchange."""

from arithlens.datasets.pairs import Pair, Side


def lined_up_pairs(tokens, bases, sources, targets, source_length=None):
    """The answers are the last columns of `tokens`, as many as `targets` has."""
    start = tokens.shape[1] - targets.shape[1]

    def side(row, length=None):
        whole = tuple(tokens[row].tolist())
        return Side(whole[:start], whole[start:][:length], row=int(row))

    return [
        Pair(side(base), side(source, source_length), target=tuple(target))
        for base, source, target in zip(bases, sources, targets.tolist(), strict=False)
    ]
