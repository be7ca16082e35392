"""The entry point: rows in, activations and continuations out, by the best path available."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from arithlens.engine.branches import run_branches
from arithlens.engine.fallbacks import record_fallback
from arithlens.engine.kernels import fast_inference
from arithlens.engine.limits import Limits, default_limits
from arithlens.engine.plain import run_plain
from arithlens.engine.readouts import Readout, read_with_few_logits
from arithlens.engine.rows import Decoding, Result, Row
from arithlens.engine.shared_prefixes import SharedPrefixes, steps
from arithlens.engine.tree import Indices
from arithlens.engine.trials import runs_branches, why_plain
from arithlens.engine.unembedding import Unembedding
from arithlens.models.loading import LanguageModel
from arithlens.models.structure import find_blocks, input_device
from arithlens.models.sublayers import traced_sublayers
from arithlens.progress import Advance, ignore_progress, note

_Path = Callable[[list[Row]], Iterator[Result]]
"""Yields the results of consecutive rows."""
Found = TypeVar("Found")


class Engine:
    """Runs rows on a model. Consecutive calls with rows in sorted order share prefixes too."""

    def __init__(
        self, module: PreTrainedModel, *, plain: bool = False, limits: Limits | None = None
    ):
        self.module = module
        self.blocks = find_blocks(module)
        self.device = input_device(module)
        self._plain = plain
        self.limits = limits or default_limits(module)
        self._shared = SharedPrefixes(module, self.blocks, self.limits)

    @classmethod
    def of(cls, model: LanguageModel) -> "Engine":
        limits = default_limits(model.module, model.placement.work_bytes)
        return cls(model.module, plain=model.is_rewired, limits=limits)

    def run(
        self,
        rows: Sequence[Row],
        decoding: Decoding | None = None,
        advance: Advance = ignore_progress,
    ) -> Result:
        """Capture each row's positions and, given `decoding`, continue each row."""
        new_tokens = decoding.max_new_tokens if decoding else 0
        if self.shares_prefixes(_longest(rows) + new_tokens):
            first_edit = _first_edit(rows)
            if first_edit and not self.runs_branches(_longest(rows) + new_tokens):
                first_edit = 0
            return self._by_path(
                rows,
                _in_tree_order,
                lambda some: self._shared.run(some, decoding, advance, first_edit),
            )
        return self._by_path(
            rows,
            lambda distinct: sorted(distinct, key=lambda row: len(row.tokens)),
            lambda some: run_plain(
                self.module, self.blocks, some, decoding, self.limits.tokens_per_pass, advance
            ),
        )

    def read_out(self, rows: Sequence[Row]) -> list[float]:
        """Each row's readout and no more, which spares the work before its first edit."""
        if not self.runs_branches(_longest(rows)):
            return self.run(rows, Decoding(1)).readouts
        return self._by_path(
            rows,
            lambda distinct: sorted(distinct, key=lambda row: row.tokens),
            lambda some: run_branches(self.module, self.blocks, self._shared, some, self.limits),
        ).readouts

    def shares_prefixes(self, longest_row: int) -> bool:
        """Whether rows take the fast path. If not, the reason is recorded."""
        if self._plain:
            reason: str | None = "hooks or code of your own are in the model"
        elif reason := why_plain(self.module, longest_row):
            # A model that fails the trial may have no stream to read at all, and this says why.
            traced_sublayers(self.module)
        if reason:
            record_fallback(f"Prompts ran in plain batches, with no shared prefixes: {reason}.")
        return reason is None

    def runs_branches(self, longest_row: int) -> bool:
        """Whether a run may start at a later block and token, on stored keys and values."""
        if not self.shares_prefixes(longest_row):
            return False
        if not runs_branches(self.module, longest_row):
            record_fallback(
                "Edited prompts ran from the first block: a trial of starting at the edit did not "
                "give the model's own values."
            )
            return False
        return True

    def _by_path(
        self, rows: Sequence[Row], in_order: Callable[[list[Row]], list[Row]], path: _Path
    ) -> Result:
        """Run each distinct row once, in the order that the path needs."""
        places: dict[Row, list[int]] = {}
        for place, row in enumerate(rows):
            places.setdefault(row, []).append(place)
        distinct = in_order(list(places))
        activations = torch.empty(0, len(rows), 0, 0)
        continuations: list[list[int]] = [[] for _ in rows]
        confidences: list[list[float]] = [[] for _ in rows]
        readouts = [0.0] * len(rows)
        pending = iter(distinct)
        with fast_inference(self.module):
            for part in self._parts(distinct, path):
                if len(part.activations) and not len(activations):
                    layers, _, *vectors = part.activations.shape
                    activations = part.activations.new_empty(layers, len(rows), *vectors)
                for index, tokens in enumerate(part.continuations):
                    for place in places[next(pending)]:
                        continuations[place], confidences[place] = tokens, part.confidences[index]
                        readouts[place] = part.readouts[index]
                        if len(activations):
                            activations[:, place] = part.activations[:, index]
        return Result(activations, continuations, confidences, readouts)

    def _parts(self, rows: list[Row], path: _Path) -> Iterator[Result]:
        while rows:
            try:
                for part in path(rows):
                    rows = rows[len(part.continuations) :]
                    yield part
            except torch.OutOfMemoryError:
                if not self.hold_less():
                    raise

    def hold_less(self) -> bool:
        """Halve the limits, once GPU memory has run out. False if they cannot be."""
        if smaller := self.limits.halved():
            self.limits = smaller
            self._shared = SharedPrefixes(self.module, self.blocks, smaller)
            note(f"Out of GPU memory: going on with {smaller.tokens_per_pass} tokens a pass.")
        return bool(smaller)

    def in_batches(
        self, count: int, size: Callable[[Limits], int], work: Callable[[Indices], Found]
    ) -> Iterator[Found]:
        """`work` on the numbers below `count`, as many at a time as `size` allows.

        A batch that runs out of memory is tried again under halved limits, so `work` must leave
        nothing behind when it fails.
        """
        start = 0
        while start < count:
            stop = min(count, start + max(1, size(self.limits)))
            try:
                found = work(np.arange(start, stop))
            except torch.OutOfMemoryError:
                if not self.hold_less():
                    raise
            else:
                yield found
                start = stop

    def through_head(
        self, residuals: Tensor, read: Callable[[Indices, Callable[[], Tensor]], Found]
    ) -> list[Found]:
        """`read` on each batch of [row, d_model] `residuals`, as the stream after the last block.

        It takes the batch's rows, and a function that gives their logits.
        """

        def work(rows: Indices) -> Found:
            return read(rows, partial(self._unembedding, residuals[rows]))

        with fast_inference(self.module):
            return list(self.in_batches(len(residuals), lambda limits: 2 * limits.rows, work))

    def unembed(self, residuals: Tensor) -> Tensor:
        """[row, d_model] to logits on the CPU, by the model's own final norm, head and soft cap."""
        if not len(residuals):
            return torch.empty(0, self.module.config.get_text_config().vocab_size)
        return torch.cat(self.through_head(residuals, lambda _, logits: logits().cpu()))

    def read_residuals(self, residuals: Tensor, readouts: Sequence[Readout | None]) -> list[float]:
        """Each row's readout, were `residuals` [row, d_model] the stream after the last block."""

        def read(rows: Indices, logits: Callable[[], Tensor]) -> list[float]:
            return read_with_few_logits(self.module, [readouts[row] for row in rows], logits)

        return [value for values in self.through_head(residuals, read) for value in values]

    @cached_property
    def _unembedding(self) -> Unembedding:
        if not self._plain:
            # Raises for a model that has no stream to read.
            traced_sublayers(self.module)
        return Unembedding(self.module, self.blocks)


def _longest(rows: Sequence[Row]) -> int:
    return max(len(row.tokens) for row in rows)


def _first_edit(rows: Sequence[Row]) -> int:
    """The lowest edited layer, if the blocks below it are worth running apart; else 0."""
    if rows[0].positions or 2 * len({row.tokens for row in rows}) > len(rows):
        return 0
    return min((edit.layer for row in rows for edit in row.edits), default=0)


def _in_tree_order(rows: list[Row]) -> list[Row]:
    if not any(row.edits for row in rows):
        return sorted(rows, key=lambda row: row.tokens)
    # Edits have no order of their own, and any consistent one keeps equal prefixes together.
    rank: dict[Hashable, int] = {}
    return sorted(rows, key=lambda row: [rank.setdefault(step, len(rank)) for step in steps(row)])
