"""One shard's activations and continuations in the disk cache: their keys, and their form there.

Changing what goes into a key makes every stored shard a miss.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import astuple
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from arithlens.engine.rows import Result, Row, Sampling
from arithlens.files import content_key
from arithlens.hooks.cache import Shard
from arithlens.models.loading import LanguageModel
from arithlens.sites import RESID

# No token id or probability is negative.
_PADDING = -1


class CachedResults:
    """Activations and continuations are two files, so a request for either can use them."""

    def __init__(
        self,
        model: LanguageModel,
        rows: Sequence[Row],
        max_new_tokens: int,
        sampling: Sampling | None,
    ):
        self._captures = bool(rows[0].positions)
        self._decodes = max_new_tokens > 0
        model_and_prompts = [
            model.source.fingerprint,
            str(model.dtype),
            [row.tokens for row in rows],
        ]
        positions = [row.positions for row in rows]
        components = [name for name in rows[0].components if name != RESID]
        self._activations = Shard("activations", *model_and_prompts, positions, *components)
        decoding = _decoding_key(rows, max_new_tokens, sampling) if self._decodes else None
        self._generations = Shard("generations", *model_and_prompts, decoding)

    def fill(self, compute: Callable[[], Result]) -> bool:
        """Store whatever the cache lacks, and return whether `compute` had to be called."""
        wanted = []
        if self._captures:
            wanted.append(self._activations)
        if self._decodes:
            wanted.append(self._generations)
        missing = [shard for shard in wanted if not shard.is_whole()]
        with ExitStack() as claims:
            for shard in missing:
                claims.enter_context(shard.claimed())
            # Another process may have finished them while this one waited.
            missing = [shard for shard in missing if not shard.is_whole()]
            if not missing:
                return False
            result = compute()
            if self._activations in missing:
                by_layer = {str(layer): values for layer, values in enumerate(result.activations)}
                self._activations.write(by_layer)
            if self._generations in missing:
                tokens = _padded(result.continuations)
                confidences = _padded(result.confidences)
                self._generations.write({"tokens": tokens, "confidences": confidences})
        return True

    def read_layer(self, layer: int) -> Tensor:
        """Read one layer's [row, position, width] activations."""
        return self._activations.read(str(layer))

    def read_continuations(self) -> Result:
        """Read what the rows wrote. The result has no activations, and its readouts are NaN."""
        tokens = _unpadded(self._generations.read("tokens"))
        confidences = _unpadded(self._generations.read("confidences"))
        return Result(torch.empty(0), tokens, confidences, [math.nan] * len(tokens))


def _decoding_key(
    rows: Sequence[Row], max_new_tokens: int, sampling: Sampling | None
) -> list[object]:
    # Many rows have the same long set of allowed tokens, which is hashed once.
    @cache
    def digest(allowed: frozenset[int] | None) -> str:
        return content_key(sorted(allowed or ()))

    by_row = [(astuple(row.stop), digest(row.first_tokens), row.seed) for row in rows]
    return [max_new_tokens, astuple(sampling) if sampling else None, by_row]


def _padded(rows: Sequence[Sequence[float]]) -> Tensor:
    tensors = [torch.tensor(row) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=_PADDING)


def _unpadded(padded: Tensor) -> list[list[Any]]:
    rows = []
    for row in padded.tolist():
        rows.append([value for value in row if value != _PADDING])
    return rows
