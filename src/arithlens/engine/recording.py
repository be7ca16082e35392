"""A run of prompts that can be taken up again at any layer and token, with gradients.

Only the blocks above that layer and the tokens from that one on are run again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache

from arithlens.engine.attention import masked_inputs
from arithlens.engine.engine import Engine
from arithlens.engine.forward import logits_only_at, skipped
from arithlens.engine.kernels import fast_inference
from arithlens.engine.limits import Limits
from arithlens.engine.tree import Indices
from arithlens.errors import NonFiniteError
from arithlens.models.components import Visit, watch
from arithlens.progress import Advance, ignore_progress
from arithlens.sites import RESID

Change = Callable[[Tensor], Tensor]
"""Maps one token's [row, d_model] stream, in float32, to the one that the model goes on with."""
_KeysAndValues = dict[int, list[Tensor]]
"""By block, two of [row, head, token, d_head]."""
Found = TypeVar("Found")


class Recording:
    def __init__(
        self,
        engine: Engine,
        tokens: NDArray[np.int64],
        layers: Collection[int],
        predicted: range,
        advance: Advance = ignore_progress,
    ):
        """Run [row, token] `tokens`, keeping the stream at `layers` from where the rows differ.

        `top_tokens` then has the model's choice after each of the `predicted` positions.
        """
        self.engine, self.module, self.tokens = engine, engine.module, tokens
        self._tokens = torch.from_numpy(tokens).to(engine.device)
        differ = np.flatnonzero((tokens != tokens[0]).any(0))
        self.first = int(min([predicted.start, *differ[:1]]))
        self._resumes = engine.runs_branches(tokens.shape[1])
        self._inputs = cache(partial(_causal_inputs, engine))
        self._shared: _KeysAndValues = {}
        self._own: _KeysAndValues = {}
        streams: dict[int, list[Tensor]] = {layer: [] for layer in layers}
        own, tops = defaultdict(list), []
        span = range(self.first * self._resumes, tokens.shape[1])

        def record(rows: Indices) -> tuple[NDArray[np.int64], _KeysAndValues, dict[int, Tensor]]:
            kept = {}

            def keep(layer: int, stream: Tensor) -> Tensor:
                if layer in streams:
                    kept[layer] = stream[:, self.first - span.start :]
                return stream

            logits, new = self._run(rows, span, predicted, keep)
            return top_tokens(logits), new, kept

        with fast_inference(self.module):
            if span.start:
                _, self._shared = self._run(np.zeros(1, int), range(span.start), range(0))
            for top, new, kept in self.in_batches(len(tokens), self.first, predicted, record):
                tops.append(top)
                for block, states in new.items():
                    own[block].append(states)
                for layer, stream in kept.items():
                    streams[layer].append(stream)
                advance(len(top))
        self._streams = {layer: torch.cat(streams.pop(layer)) for layer in layers}
        self._own = {k: [*map(torch.cat, zip(*own.pop(k), strict=True))] for k in list(own)}
        self.top_tokens = np.concatenate(tops)

    def stream(self, layer: int, position: int) -> Tensor:
        """[row, d_model], in float32."""
        return self._streams[layer][:, position - self.first].float()

    def streams(self, layer: int, rows: Indices, span: range) -> Tensor:
        """[row, position in `span`, d_model], in the model's dtype."""
        return self._streams[layer][rows, span.start - self.first : span.stop - self.first]

    def streams_if(self, layer: int, rows: Indices, span: range, tokens: Tensor) -> Tensor:
        """What `streams` would be for [row, token] `tokens`, which differ only in `span`."""
        run = range(span.start * self._resumes, span.stop)

        def streams_of(batch: Indices) -> Tensor:
            kept = []

            def keep(at: int, stream: Tensor) -> Tensor:
                if at == layer:
                    kept.append(stream[:, span.start - run.start :])
                return stream

            self._run(rows[batch], run, range(0), keep, tokens[batch])
            return kept[0]

        last = range(span.stop - 1, span.stop)
        later_blocks = list(self.engine.blocks)[layer:] if self._resumes else []
        with fast_inference(self.module), skipped(later_blocks):
            return torch.cat(list(self.in_batches(len(rows), span.start, last, streams_of)))

    def logits_from(self, rows: Indices, layer: int, streams: Tensor, predicted: range) -> Tensor:
        """[row, predicted, vocabulary], with `streams` in place of the stream at `layer`.

        `streams` is [row, position, d_model], and ends at the last of the `predicted` positions.
        """
        first = predicted.stop - streams.shape[1]
        span = range(first * self._resumes, predicted.stop)

        def put(at: int, stream: Tensor) -> Tensor:
            if at != layer:
                return stream
            return torch.cat([stream[:, : first - span.start], streams.to(stream)], 1)

        with skipped(list(self.engine.blocks)[: layer * self._resumes]):
            return self._run(rows, span, predicted, put)[0]

    def logits(
        self, rows: Indices, layer: int, position: int, predicted: range, change: Change
    ) -> Tensor:
        """[row, predicted, vocabulary], with the stream changed at one layer and token."""
        streams = self.streams(layer, rows, range(position, predicted.stop))
        changed = change(streams[:, 0].float()).to(streams)
        streams = torch.cat([changed[:, None], streams[:, 1:]], 1)
        return self.logits_from(rows, layer, streams, predicted)

    def top_tokens_after(
        self,
        rows: Indices,
        layer: int,
        position: int,
        predicted: range,
        change_for: Callable[[Indices], Change],
    ) -> NDArray[np.int64]:
        """[row, predicted] over the whole vocabulary. `change_for` takes places in `rows`."""

        def choose(batch: Indices) -> NDArray[np.int64]:
            change = change_for(batch)
            return top_tokens(self.logits(rows[batch], layer, position, predicted, change))

        with fast_inference(self.module):
            return np.concatenate(list(self.in_batches(len(rows), position, predicted, choose)))

    def in_batches(
        self, count: int, first: int, predicted: range, work: Callable[[Indices], Found]
    ) -> Iterator[Found]:
        """`work` on the numbers below `count`, in batches that fit a pass from `first` on."""
        length = self.tokens_run(first, predicted.stop)

        def size(limits: Limits) -> int:
            return min(limits.tokens_per_pass // length, 2 * limits.rows // len(predicted))

        return self.engine.in_batches(count, size, work)

    def tokens_run(self, first: int, stop: int) -> int:
        """How many of a row's tokens run again for a change to those from `first` to `stop`."""
        return stop - first if self._resumes else stop

    def _run(
        self,
        rows: Indices,
        span: range,
        predicted: range,
        visit: Visit = lambda _, stream: stream,
        tokens: Tensor | None = None,
    ) -> tuple[Tensor, _KeysAndValues]:
        def earlier(block: int) -> Iterator[list[Tensor]]:
            if block in self._shared:
                yield [states.expand(len(rows), -1, -1, -1) for states in self._shared[block]]
            if span.start > self.first:
                yield [states[rows, :, : span.start - self.first] for states in self._own[block]]

        past = _Past(earlier)
        tokens = self._tokens[rows] if tokens is None else tokens.to(self._tokens)
        inputs = {"input_ids": tokens[:, span.start : span.stop], "use_cache": False}
        if self._resumes:
            inputs |= {**self._inputs(span), "past_key_values": past, "use_cache": True}
        at = np.add.outer(np.arange(len(rows)) * len(span) - span.start, np.array(predicted, int))
        with self._watched(visit), logits_only_at(self.module, torch.from_numpy(at.ravel())):
            logits = self.module(**inputs).logits[0]
        return rearrange(logits, "(row token) choice -> row token choice", row=len(rows)), past.new

    @contextmanager
    def _watched(self, visit: Visit) -> Iterator[None]:
        with ExitStack() as hooks:
            for handle in watch(self.module, self.engine.blocks, RESID, visit):
                hooks.enter_context(handle)
            yield


class _Past(DynamicCache):
    """Puts the earlier tokens' keys and values before the new ones, and keeps those."""

    def __init__(self, earlier: Callable[[int], Iterator[list[Tensor]]]):
        super().__init__()
        self._earlier = earlier
        self.new: _KeysAndValues = {}

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        self.new[layer_idx] = [key_states, value_states]
        keys, values = zip(*self._earlier(layer_idx), self.new[layer_idx], strict=True)
        return torch.cat(keys, 2), torch.cat(values, 2)


def _causal_inputs(engine: Engine, span: range) -> dict[str, Any]:
    queries, keys = np.array([span]), np.arange(span.stop)[None]
    return masked_inputs(engine.module, queries, keys, keys[:, None] <= queries[..., None])


def top_tokens(logits: Tensor) -> NDArray[np.int64]:
    values, tokens = logits.max(-1)
    if not values.isfinite().all():
        raise NonFiniteError("the logits")
    return tokens.cpu().numpy()
