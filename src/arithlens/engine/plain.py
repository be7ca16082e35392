"""The path that suits any architecture: unpadded batches of rows of equal length.

1. A batch's prompts run in one pass, which captures their activations.
2. Each decoding step feeds the latest tokens, with whatever state the model returned last.
"""

import inspect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.decoding import Continuations
from arithlens.engine.forward import Edits, Request, forward
from arithlens.engine.rows import Decoding, Result, Row
from arithlens.models.structure import input_device, rope_switch
from arithlens.models.transfers import sent_indices
from arithlens.progress import Advance

# What attention and Mamba models call the state that decoding continues from. Models with neither
# are fed the whole row at each step.
_STATE_NAMES = ("past_key_values", "cache_params")


def run_plain(
    module: PreTrainedModel,
    blocks: nn.ModuleList,
    rows: Sequence[Row],
    decoding: Decoding | None,
    tokens_per_pass: int,
    advance: Advance,
) -> Iterator[Result]:
    """Yield the results of consecutive batches of `rows`, which are sorted by length."""
    for length, group in groupby(rows, key=lambda row: len(row.tokens)):
        equally_long = list(group)
        size = max(1, tokens_per_pass // length)
        for start in range(0, len(equally_long), size):
            batch = equally_long[start : start + size]
            yield _run_batch(module, blocks, batch, decoding)
            advance(len(batch))


def _run_batch(
    module: PreTrainedModel, blocks: nn.ModuleList, rows: list[Row], decoding: Decoding | None
) -> Result:
    tokens = sent_indices([row.tokens for row in rows], input_device(module))
    length = tokens.shape[1]
    read = []
    for index, row in enumerate(rows):
        read += [index * length + position for position in row.positions]
    active = list(range(len(rows))) if decoding else []

    inputs: dict[str, Any] = {"input_ids": tokens, "use_cache": decoding is not None}
    done = forward(module, blocks, inputs, _request(rows, range(length), active, read))
    activations = torch.empty(0, len(rows), 0, 0)
    if read:
        by_row = "layer (row position) width -> layer row position width"
        activations = rearrange(done.activations, by_row, row=len(rows))
    if decoding is None:
        return Result.undecoded(activations, [math.nan] * len(rows))

    continuations = Continuations(rows, decoding)
    while True:
        continuations.advance(active, done.logits)
        active = continuations.unfinished(active)
        if not active:
            return continuations.result(activations)
        # Finished rows ride along, since not every kind of state can drop a row.
        latest = sent_indices([written[-1:] for written in continuations.tokens], tokens.device)
        tokens = torch.cat([tokens, latest], dim=1)
        inputs = _next_inputs(module, tokens, done.output)
        length = tokens.shape[1]
        fed = range(length - inputs["input_ids"].shape[1], length)
        done = forward(module, blocks, inputs, _request(rows, fed, active, read=[]))


def _request(rows: list[Row], fed: range, active: list[int], read: list[int]) -> Request:
    """Ask for logits after the `active` rows, in a pass over the `fed` positions of all `rows`."""
    edits: Edits = defaultdict(list)
    for index, row in enumerate(rows):
        for edit in row.edits:
            edits[edit] += edit.tokens_among(fed, start=index * len(fed))
    last_tokens = [(index + 1) * len(fed) - 1 for index in active]
    return Request(read, last_tokens, edits, rows[0].components)


def _next_inputs(module: PreTrainedModel, tokens: Tensor, last_output: Any) -> dict[str, Any]:
    """The arguments that continue [row, token] `tokens`, of which all but the last have run."""
    state = {name: last_output[name] for name in _STATE_NAMES if name in last_output}
    if not state or _starts_afresh(module, tokens, state):
        return {"input_ids": tokens, "use_cache": True}
    inputs = {"input_ids": tokens[:, -1:], "use_cache": True, **state}
    if _takes_rotary_positions(module):
        inputs["position_ids"] = tokens.new_full((len(tokens), 1), tokens.shape[1] - 1)
    return inputs


def _takes_rotary_positions(module: PreTrainedModel) -> bool:
    """`generate` gives such a model its positions, and not all count them from their state."""
    is_rotary = bool(getattr(module.config.get_text_config(), "rope_parameters", None))
    return is_rotary and "position_ids" in inspect.signature(module.forward).parameters


def _starts_afresh(module: PreTrainedModel, tokens: Tensor, state: dict[str, Any]) -> bool:
    """Whether `generate` would drop its keys here, as they were rotated for a shorter text."""
    if "past_key_values" not in state or rope_switch(module.config) != tokens.shape[1] - 1:
        return False
    generator: Any = module
    prepared = generator.prepare_inputs_for_generation(tokens, **state)
    return prepared.get("past_key_values") is None
