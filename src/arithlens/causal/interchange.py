"""Interchange: subspaces of the stream take their coordinates from a source's run.

At one layer, and at each of some tokens t, the base's stream h becomes
h + R_t R_tᵀ (h_source − h), for an orthonormal basis R_t. The base is fed the answer that it should
now write, and the source its own. If each token of that answer is the model's top choice, greedy
decoding writes it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arithlens.engine.kernels import fast_inference
from arithlens.engine.recording import Recording, top_tokens
from arithlens.engine.tree import Indices

Basis = NDArray[np.float32]
"""[d_model, rank], with orthonormal columns."""
Bases = Mapping[int, Basis | None]
"""By position. None stands for the whole vector."""


@dataclass(frozen=True, eq=False)
class Swaps:
    """Pairs of rows of a recording, each with the answer that the changed base should write."""

    base: Indices
    source: Indices
    target: NDArray[np.int64]
    """[pair, token], filled up with ABSENT. These are the recording's last positions."""
    source_length: Indices
    """The tokens in each source's own answer. Past them, it has nothing to give."""
    ending: int
    """The token with which the model ends an answer."""

    def __len__(self) -> int:
        return len(self.base)

    def take(self, pairs: Indices | slice) -> "Swaps":
        by_pair = (self.base, self.source, self.target, self.source_length)
        base, source, target, source_length = (values[pairs] for values in by_pair)
        return Swaps(base, source, target, source_length, self.ending)


class Interchange:
    """Some swaps at one layer, from the position `first` on. The blocks below run only once."""

    def __init__(self, recording: Recording, layer: int, first: int, swaps: Swaps):
        self.recording = recording
        self.layer = layer
        self.first = first
        self.swaps = swaps
        self.end = recording.tokens.shape[1]
        self.start = self.end - swaps.target.shape[1]
        """The position of an answer's first token."""
        # Pairs with one base and one target are fed the same tokens.
        distinct, self._fed_row = np.unique(
            np.column_stack([swaps.base, swaps.target]), axis=0, return_inverse=True
        )
        rows, answers = distinct[:, 0], distinct[:, 1:].clip(min=0)
        tokens = torch.from_numpy(np.hstack([recording.tokens[rows, : self.start], answers]))
        self._fed = recording.streams_if(layer, rows, range(self.start, self.end), tokens)

    def streams(self, pairs: Indices) -> tuple[Tensor, Tensor]:
        """The base's stream, and the source's less that: [pair, position, d_model], in float32."""
        recording, swaps = self.recording, self.swaps
        prompt = recording.streams(self.layer, swaps.base[pairs], range(self.first, self.start))
        base = torch.cat([prompt, self._fed[self._fed_row[pairs]]], 1).float()
        source = recording.streams(self.layer, swaps.source[pairs], range(self.first, self.end))
        is_given = np.arange(self.first, self.end) < self.start + swaps.source_length[pairs, None]
        return base, (source.float() - base) * torch.from_numpy(is_given[..., None]).to(base)

    def top_tokens(self, bases: Bases) -> NDArray[np.int64]:
        """[pair, token + 1]: the model's choice before each token of the target, and after it."""
        predicted = range(self.start - 1, self.end)

        def choose(pairs: Indices) -> NDArray[np.int64]:
            streams, change = self.streams(pairs)
            for position, basis in bases.items():
                index = position - self.first
                streams[:, index] += _within(change[:, index], basis)
            rows = self.swaps.base[pairs]
            return top_tokens(self.recording.logits_from(rows, self.layer, streams, predicted))

        with fast_inference(self.recording.module):
            batches = self.recording.in_batches(len(self.swaps), self.first, predicted, choose)
            return np.concatenate(list(batches))

    def written(self, bases: Bases) -> NDArray[np.int64]:
        """[pair, token + 1]: what greedy decoding writes, with no regard to any stop."""
        written = self.top_tokens(bases)
        fed = self.swaps.target.copy()
        for place in range(fed.shape[1]):
            # The choices up to here stand. Those after a token that was not chosen do not.
            strays = np.flatnonzero(written[:, place] != fed[:, place])
            if len(strays):
                fed[strays] = written[strays, :-1]
                swaps = replace(self.swaps.take(strays), target=fed[strays])
                again = Interchange(self.recording, self.layer, self.first, swaps)
                written[strays] = again.top_tokens(bases)
        return written


def random_basis(d_model: int, rank: int, seed: int) -> Basis:
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(d_model, rank)))[0].astype("f4")


def _within(change: Tensor, basis: Basis | None) -> Tensor:
    if basis is None:
        return change
    columns = torch.from_numpy(basis).to(change)
    return change @ columns @ columns.mT
