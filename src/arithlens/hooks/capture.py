"""Capture and greedy decoding in one pass over the prompts, through the cache."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from arithlens.engine.engine import Engine
from arithlens.engine.rows import Result, Row
from arithlens.engine.text import greedy, require_fit
from arithlens.evaluation.stopping import StopRule
from arithlens.hooks.activations import Activations, Part
from arithlens.hooks.cache import Shard
from arithlens.models.loading import LanguageModel
from arithlens.models.tokens import Tokens, decode
from arithlens.progress import Advance, ignore_progress

SHARD_ROWS = 512
SHARD_BYTES = 2**28

_Answer = tuple[list[int], list[float]]


@dataclass(frozen=True)
class Observation:
    activations: Activations
    outputs: list[str]
    continuations: list[list[int]]
    confidences: list[list[float]]


def observe(
    model: LanguageModel,
    prompts: Sequence[Tokens],
    *,
    positions: Sequence[tuple[int, ...]] | None = None,
    capture: bool = True,
    max_new_tokens: int = 0,
    stop: StopRule = StopRule(),
    use_cache: bool = True,
    plain: bool = False,
    advance: Advance = ignore_progress,
) -> Observation:
    """Capture each prompt's `positions` (by default its last token), and continue it."""
    require_fit(model.source.config, prompts, max_new_tokens)
    sites = positions or [(len(prompt) - 1,) if capture else () for prompt in prompts]
    rows = [Row(prompt, site) for prompt, site in zip(prompts, sites, strict=True)]
    distinct = sorted(set(rows), key=lambda row: (row.tokens, row.positions))
    config = model.source.config.get_text_config()
    layers, width = config.num_hidden_layers + 1, config.hidden_size
    row_bytes = layers * max(1, len(sites[0])) * width * model.dtype.itemsize
    size = max(1, min(SHARD_ROWS, SHARD_BYTES // row_bytes))

    engine = cache(lambda: Engine(model.module, plain=plain))

    def compute(shard: list[Row]) -> Result:
        decoding = greedy(model.module, model.tokenizer, max_new_tokens, stop)
        return engine().run(shard, decoding if max_new_tokens else None, advance)

    parts: list[Part] = []
    answers: list[_Answer] = []
    for start in range(0, len(distinct), size):
        shard = distinct[start : start + size]
        if use_cache:
            read, found = _through_cache(model, shard, max_new_tokens, stop, compute, advance)
        else:
            result = compute(shard)
            read = result.activations.__getitem__
            found = list(zip(result.continuations, result.confidences, strict=True))
        parts.append(Part(len(shard), read))
        answers += found
    index = {row: place for place, row in enumerate(distinct)}
    order = [index[row] for row in rows]
    vector = (len(sites[0]), width) if positions else (width,)
    answers = [answers[place] for place in order] if max_new_tokens else []
    return Observation(
        Activations(parts, order, layers, vector),
        [decode(model.tokenizer, tokens) for tokens, _ in answers],
        [tokens for tokens, _ in answers],
        [confidences for _, confidences in answers],
    )


def _through_cache(
    model: LanguageModel,
    rows: list[Row],
    max_new_tokens: int,
    stop: StopRule,
    compute: Callable[[list[Row]], Result],
    advance: Advance,
) -> tuple[Callable[[int], Tensor], list[_Answer]]:
    key = model.source.fingerprint, str(model.dtype), [row.tokens for row in rows]
    activations = Shard("activations", *key, [row.positions for row in rows])
    generations = Shard("generations", *key, max_new_tokens, asdict(stop))
    wanted = [activations] * bool(rows[0].positions) + [generations] * bool(max_new_tokens)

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
    names = ("tokens", "confidences") if max_new_tokens else ()
    stored = ([[x for x in row if x >= 0] for row in generations.read(n).tolist()] for n in names)
    return partial(_read_layer, activations), list(zip(*stored, strict=True))


def _padded(rows: Any) -> Tensor:
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=-1)


def _read_layer(shard: Shard, layer: int) -> Tensor:
    return shard.read(str(layer))
