"""Interchange: subspaces of the stream take their coordinates from a source's run.

At one layer, and at each of some tokens t, the base's stream h becomes
h + R_t R_tᵀ (h_source − h), for an orthonormal basis R_t (Geiger et al., 2023). The base is fed
its target, and the source its own answer. If each token of the target is the model's top choice,
greedy decoding writes it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arithlens.datasets.pairs import Pair
from arithlens.engine.kernels import fast_inference
from arithlens.engine.recording import Recording, top_tokens
from arithlens.engine.tree import Indices
from arithlens.models.transfers import sent
from arithlens.tasks.lined_up import base_rows, padded, source_rows

Basis = NDArray[np.float32]
"""[d_model, rank], with orthonormal columns."""
Subspaces = Mapping[int, Basis | None]
"""By position. None stands for the whole vector."""


class Interchange:
    """Pairs that are ready to be run with any subspaces of one layer, from position `first` on.

    The blocks below that layer run only once, here. The pairs come from `LinedUp.pairs`, so their
    rows are those of the recording.
    """

    def __init__(self, recording: Recording, layer: int, first: int, pairs: Sequence[Pair]):
        self.recording = recording
        self.layer = layer
        self.first = first
        self.pairs = pairs
        self.start = len(pairs[0].base.tokens)
        """The position of an answer's first token."""
        self.end = recording.tokens.shape[1]
        """The position after the longest answer's last token."""
        self.base_rows = base_rows(pairs)
        self.source_rows = source_rows(pairs)
        self.targets = padded([pair.target for pair in pairs], self.end - self.start)
        """[pair, answer token], filled up with ABSENT."""
        # Past its own answer, a source has nothing to give.
        answer_lengths = np.array([len(pair.source.answer_tokens) for pair in pairs])
        self._source_ends = self.start + answer_lengths
        self._fed_streams, self._fed_row = self._feed_targets()

    def streams(self, batch: Indices) -> tuple[Tensor, Tensor]:
        """h and h_source − h for a batch of the pairs: [pair, position, d_model], in float32."""
        in_prompt = range(self.first, self.start)
        prompts = self.recording.streams(self.layer, self.base_rows[batch], in_prompt)
        answers = self._fed_streams[sent(self._fed_row[batch], prompts.device)]
        base = torch.cat([prompts, answers], 1).float()

        positions = range(self.first, self.end)
        source = self.recording.streams(self.layer, self.source_rows[batch], positions).float()
        source_has = np.array(positions) < self._source_ends[batch, None]
        mask = sent(source_has[..., None], base.device)
        return base, (source - base) * mask

    def top_tokens(self, subspaces: Subspaces) -> NDArray[np.int64]:
        """[pair, token + 1]: the model's choice before each token of the target, and after it."""
        predicted = range(self.start - 1, self.end)

        def choose(batch: Indices) -> NDArray[np.int64]:
            streams, change = self.streams(batch)
            for position, basis in subspaces.items():
                index = position - self.first
                streams[:, index] += _within(change[:, index], basis)
            rows = self.base_rows[batch]
            return top_tokens(self.recording.logits_from(rows, self.layer, streams, predicted))

        with fast_inference(self.recording.module):
            batches = self.recording.in_batches(len(self.pairs), self.first, predicted, choose)
            return np.concatenate(list(batches))

    def written(self, subspaces: Subspaces) -> NDArray[np.int64]:
        """[pair, token + 1]: what greedy decoding writes, with no regard to any stop.

        A pair that strays from what it was fed is run again, fed with its own choices.
        """
        written = self.top_tokens(subspaces)
        fed = self.targets.copy()
        for index in range(fed.shape[1]):
            strays = np.flatnonzero(written[:, index] != fed[:, index]).tolist()
            if not strays:
                continue
            fed[strays] = written[strays, :-1]
            pairs = [replace(self.pairs[row], target=tuple(fed[row].tolist())) for row in strays]
            again = Interchange(self.recording, self.layer, self.first, pairs)
            written[strays] = again.top_tokens(subspaces)
        return written

    def _feed_targets(self) -> tuple[Tensor, Indices]:
        """The bases' [row, answer token, d_model] streams under their targets, and each pair's row.

        Pairs with one base and one target share a row.
        """
        keys = np.column_stack([self.base_rows, self.targets])
        distinct, row_of_pair = np.unique(keys, axis=0, return_inverse=True)
        rows = distinct[:, 0]
        answers = distinct[:, 1:].clip(min=0)
        tokens = torch.from_numpy(np.hstack([self.recording.tokens[rows, : self.start], answers]))
        streams = self.recording.streams_if(self.layer, rows, range(self.start, self.end), tokens)
        return streams, row_of_pair


def random_basis(d_model: int, rank: int, seed: int) -> Basis:
    directions = np.random.default_rng(seed).normal(size=(d_model, rank))
    return np.linalg.qr(directions).Q.astype(np.float32)


def _within(change: Tensor, basis: Basis | None) -> Tensor:
    """R Rᵀ `change`, for [pair, d_model] changes."""
    if basis is None:
        return change
    columns = sent(basis, change.device).to(change.dtype)
    return change @ columns @ columns.mT
