"""Capture and decoding in one pass over the prompts, through the cache."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from arithlens.engine.engine import Engine
from arithlens.engine.rows import Result, Row, Sampling
from arithlens.engine.text import Continuation, decoding_for, is_cut_off, require_fit
from arithlens.files import content_key
from arithlens.hooks.activations import Activations, Part
from arithlens.hooks.cache import Shard, require_cache_room
from arithlens.hooks.library_changes import is_patched
from arithlens.models.disk_weights import on_disk
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import release_freed_memory
from arithlens.models.tokens import Tokens, decode
from arithlens.progress import Advance, stage
from arithlens.sites import RESID

SHARD_ROWS = 512
SHARD_BYTES = 2**28

_Answer = tuple[list[int], list[float], float]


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
    (component,), has_positions = rows[0].components, bool(rows[0].positions)
    vector = (len(rows[0].positions),) * has_positions + model.shape_of(component)
    layers = model.layers_of(component)
    if capture and not rows[0].positions:
        rows = [replace(row, positions=(len(row.tokens) - 1,)) for row in rows]
    distinct = sorted(dict.fromkeys(rows), key=lambda row: (row.tokens, row.positions))
    # The cache holds only what the model does when left alone, and no readouts.
    is_changed = any(row.edits or row.bias or row.banned or row.readout for row in distinct)
    use_cache = use_disk and not (is_changed or model.source.in_memory)
    use_cache = use_cache and not is_patched(model.source.config, model.device)
    weights = model.source.fingerprint, str(model.dtype)
    row_bytes = layers * math.prod(vector) * model.dtype.itemsize
    # Each shard reads all the weights, so an offloaded model gets longer ones.
    size = max(1, min(SHARD_ROWS * (8 if model.is_limited else 1), SHARD_BYTES // row_bytes))
    spills = use_disk and capture and len(distinct) * row_bytes > SHARD_BYTES
    engine = cache(lambda: Engine.of(model))
    decoding = partial(
        decoding_for, model.tokenizer, max_new_tokens=max_new_tokens, sampling=sampling
    )

    def compute(shard: list[Row]) -> Result:
        if spills or (use_cache and capture):
            # Only this shard is known to be missing, but the later ones usually are too.
            require_cache_room((len(distinct) - len(parts) * size) * row_bytes)
        asked = decoding(model.module.generation_config) if max_new_tokens else None
        return engine().run(shard, asked, advance)

    parts: list[Part] = []
    answers: list[_Answer] = []
    with stage(what and f"Running {len(rows):,} prompts: {what}", len(rows)) as advance:
        for start in range(0, len(distinct), size):
            shard = distinct[start : start + size]
            if start:
                release_freed_memory()
            if use_cache:
                key = _decoding_key(shard, max_new_tokens, sampling)
                read, found = _through_cache(weights, shard, key, compute, advance)
            else:
                result = compute(shard)
                read = (on_disk(result.activations) if spills else result.activations).__getitem__
                found = list(
                    zip(result.continuations, result.confidences, result.readouts, strict=True)
                )
            parts.append(Part(len(shard), read))
            answers += found
    index = {row: place for place, row in enumerate(distinct)}
    order = [index[row] for row in rows]
    activations = Activations(parts, order, layers, vector, component)
    if not max_new_tokens:
        return Observation(activations, [])
    # From the model's files, since cached continuations load no weights.
    ends = decoding(model.source.generation_config)
    written = [
        Continuation(
            decode(model.tokenizer, new), is_cut_off(new, row.stop, ends), new, chances, readout
        )
        for row, (new, chances, readout) in zip(distinct, answers, strict=True)
    ]
    return Observation(activations, [written[place] for place in order])


def _decoding_key(
    rows: list[Row], max_new_tokens: int, sampling: Sampling | None
) -> list[object] | None:
    if not max_new_tokens:
        return None
    digest = cache(lambda allowed: content_key(sorted(allowed or ())))
    by_row = [(astuple(row.stop), digest(row.first_tokens), row.seed) for row in rows]
    return [max_new_tokens, sampling and astuple(sampling), by_row]


def _through_cache(
    weights: tuple[object, ...],
    rows: list[Row],
    decoding_key: list[object] | None,
    compute: Callable[[list[Row]], Result],
    advance: Advance,
) -> tuple[Callable[[int], Tensor], list[_Answer]]:
    key = *weights, [row.tokens for row in rows]
    components = [name for name in rows[0].components if name != RESID]
    activations = Shard("activations", *key, [row.positions for row in rows], *components)
    generations = Shard("generations", *key, decoding_key)
    wanted = [activations] * bool(rows[0].positions) + [generations] * bool(decoding_key)
    absent = [shard for shard in wanted if not shard.is_whole()]
    with ExitStack() as claims:
        for shard in absent:
            claims.enter_context(shard.claimed())
        # Another process may have finished them while this one waited.
        absent = [shard for shard in absent if not shard.is_whole()]
        if absent:
            result = compute(rows)
        else:
            advance(len(rows))
        if activations in absent:
            activations.write({str(i): layer for i, layer in enumerate(result.activations)})
        if generations in absent:
            lists = {"tokens": result.continuations, "confidences": result.confidences}
            generations.write({name: _padded(rows) for name, rows in lists.items()})
    names = ("tokens", "confidences") if decoding_key else ()
    stored = ([[x for x in row if x >= 0] for row in generations.read(n).tolist()] for n in names)
    answers = [(tokens, chances, math.nan) for tokens, chances in zip(*stored, strict=True)]
    return partial(_read_layer, activations), answers


def _padded(rows: Any) -> Tensor:
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=-1)


def _read_layer(shard: Shard, layer: int) -> Tensor:
    return shard.read(str(layer))
