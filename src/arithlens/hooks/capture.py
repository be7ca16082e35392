"""Capture and decoding in one pass over the prompts, through the cache.

1. The distinct rows are sorted, and cut into shards.
2. Each shard is read from the cache, or run and then stored there. Where the cache may not be
   used, its activations stay in memory, or in temporary files if the whole request is large.
3. Results are handed back in the order of the prompts. Activations are read a layer at a time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from torch import Tensor
from transformers import GenerationConfig

from arithlens.engine.engine import Engine
from arithlens.engine.rows import Decoding, Result, Row, Sampling
from arithlens.engine.text import Continuation, decoding_for, is_cut_off, require_fit
from arithlens.hooks.activations import Activations, Part
from arithlens.hooks.cache import require_cache_room
from arithlens.hooks.cached_results import CachedResults
from arithlens.hooks.foreign_code import is_patched
from arithlens.models.disk_weights import on_disk
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import release_freed_memory
from arithlens.models.tokens import Tokens, decode
from arithlens.progress import Advance, stage

SHARD_ROWS = 512
SHARD_BYTES = 2**28


@dataclass(frozen=True)
class Observation:
    activations: Activations
    continuations: list[Continuation]


def observe(
    model: LanguageModel,
    prompts: Sequence[Tokens | Row],
    what: str = "",
    *,
    capture: bool = True,
    max_new_tokens: int = 0,
    sampling: Sampling | None = None,
    use_disk: bool = True,
) -> Observation:
    """Capture each row's positions (by default its last token), and continue it.

    Progress is shown if `what` names the work. Nothing of a model in memory is cached.
    """
    rows = [prompt if isinstance(prompt, Row) else Row(prompt) for prompt in prompts]
    require_fit(model.source.config, [row.tokens for row in rows], max_new_tokens)
    (component,) = rows[0].components
    row_shape = model.shape_of(component)
    if rows[0].positions:
        row_shape = (len(rows[0].positions), *row_shape)
    elif capture:
        rows = [replace(row, positions=(len(row.tokens) - 1,)) for row in rows]
    layers = model.layers_of(component)
    row_bytes = layers * math.prod(row_shape) * model.dtype.itemsize

    distinct = sorted(dict.fromkeys(rows), key=lambda row: (row.tokens, row.positions))
    use_cache = use_disk and _may_be_cached(model, distinct)
    spills = use_disk and capture and len(distinct) * row_bytes > SHARD_BYTES
    writes_activations = spills or (use_cache and capture)
    shard_size = _shard_size(model, row_bytes)

    parts: list[Part] = []
    continuations: list[Continuation] = []
    title = f"Running {len(rows):,} prompts: {what}" if what else ""
    with stage(title, len(rows)) as advance:
        runner = _ShardRunner(model, max_new_tokens, sampling, advance)
        for start in range(0, len(distinct), shard_size):
            shard = distinct[start : start + shard_size]
            if start > 0:
                release_freed_memory()
            # If this shard is missing, the later ones usually are too.
            disk_bytes = (len(distinct) - start) * row_bytes if writes_activations else 0
            if use_cache:
                observed = runner.through_cache(shard, disk_bytes)
            else:
                observed = runner.afresh(shard, disk_bytes)
            parts.append(Part(len(shard), observed.read_layer))
            continuations += observed.continuations

    place_of = {row: place for place, row in enumerate(distinct)}
    order = [place_of[row] for row in rows]
    activations = Activations(parts, order, layers, row_shape, component)
    if not max_new_tokens:
        return Observation(activations, [])
    return Observation(activations, [continuations[place] for place in order])


def _may_be_cached(model: LanguageModel, rows: list[Row]) -> bool:
    """The cache holds only what a model's files do when left alone, and no readouts."""
    if model.source.in_memory:
        return False
    if any(row.edits or row.bias or row.banned or row.readout for row in rows):
        return False
    return not is_patched(model.source.config, model.device)


def _shard_size(model: LanguageModel, row_bytes: int) -> int:
    # Each shard reads all the weights, so an offloaded model gets longer ones.
    most_rows = 8 * SHARD_ROWS if model.is_limited else SHARD_ROWS
    return max(1, min(most_rows, SHARD_BYTES // row_bytes))


@dataclass(frozen=True)
class _ObservedShard:
    read_layer: Callable[[int], Tensor]
    """Gives one layer's [row, position, width] activations."""
    continuations: list[Continuation]


@dataclass
class _ShardRunner:
    """Observes one request's shards. It loads the weights only when a shard has to be run."""

    model: LanguageModel
    max_new_tokens: int
    sampling: Sampling | None
    advance: Advance

    def through_cache(self, rows: list[Row], disk_bytes: int) -> _ObservedShard:
        """Read the shard, or run and store it if `disk_bytes` are free."""
        cached = CachedResults(self.model, rows, self.max_new_tokens, self.sampling)
        has_run = cached.fill(partial(self._run, rows, disk_bytes))
        if not has_run:
            self.advance(len(rows))
        if not self.max_new_tokens:
            return _ObservedShard(cached.read_layer, [])
        return _ObservedShard(cached.read_layer, self._as_text(rows, cached.read_continuations()))

    def afresh(self, rows: list[Row], disk_bytes: int) -> _ObservedShard:
        """Run the shard. With any `disk_bytes`, its activations go to a temporary file."""
        result = self._run(rows, disk_bytes)
        activations = on_disk(result.activations) if disk_bytes else result.activations
        continuations = self._as_text(rows, result) if self.max_new_tokens else []
        return _ObservedShard(lambda layer: activations[layer], continuations)

    @cached_property
    def _engine(self) -> Engine:
        return Engine.of(self.model)

    def _run(self, rows: list[Row], disk_bytes: int) -> Result:
        if disk_bytes:
            require_cache_room(disk_bytes)
        decoding = None
        if self.max_new_tokens:
            decoding = self._decoding(self.model.module.generation_config)
        return self._engine.run(rows, decoding, self.advance)

    def _decoding(self, config: GenerationConfig) -> Decoding:
        return decoding_for(self.model.tokenizer, config, self.max_new_tokens, self.sampling)

    def _as_text(self, rows: list[Row], result: Result) -> list[Continuation]:
        # From the model's files, since cached continuations load no weights.
        decoding = self._decoding(self.model.source.generation_config)
        continuations = []
        for index, row in enumerate(rows):
            tokens = result.continuations[index]
            continuation = Continuation(
                text=decode(self.model.tokenizer, tokens),
                cut_off=is_cut_off(tokens, row.stop, decoding),
                tokens=tokens,
                confidences=result.confidences[index],
                readout=result.readouts[index],
            )
            continuations.append(continuation)
        return continuations
