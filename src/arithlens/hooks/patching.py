"""The layer × token map of one prompt's response to another's activations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from arithlens.engine.engine import Engine
from arithlens.engine.rows import Decoding, Edit, Row
from arithlens.engine.tree import shared_length
from arithlens.hooks.interventions import put
from arithlens.models.tokens import Tokens


def cells(
    recipient: Tokens, donor: Tokens, layers: Sequence[int], last: int
) -> list[tuple[int, int]]:
    """The (layer, token) cells that can matter, given the model's `last` layer.

    Before the prompts differ, the donor has nothing new. After the last block, only the last
    token is read.
    """
    tokens = range(shared_length(recipient, donor), len(recipient))
    return [(layer, t) for t in tokens for layer in layers if layer < last or t == tokens[-1]]


def patch_map(
    engine: Engine, recipient: Row, donor: Tokens, layers: Sequence[int]
) -> tuple[NDArray[np.float64], float, float]:
    """[layer, token] changes in the margin of `recipient`; its own margin; and the donor's.

    A patch cannot change earlier tokens, so every cell shares those with the clean prompt.
    """
    first = min(shared_length(recipient.tokens, donor), len(donor) - 1)
    source = replace(recipient, tokens=donor, positions=tuple(range(first, len(donor))))
    given = engine.run([source], Decoding(1))
    residuals = given.activations[:, 0].to(engine.device)
    wanted = cells(recipient.tokens, donor, layers, len(residuals) - 1)
    rows = [
        replace(
            recipient,
            edits=(Edit(layer, range(t, t + 1), partial(put, residuals[layer, t - first])),),
        )
        for layer, t in wanted
    ]
    clean, *patched = engine.run([recipient, *rows], Decoding(1)).margins
    changes = np.zeros((len(layers), len(donor)))
    for (layer, token), margin in zip(wanted, patched, strict=True):
        changes[layers.index(layer), token] = margin - clean
    return changes, clean, given.margins[0]
