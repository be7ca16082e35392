"""The path that suits any architecture: unpadded batches of rows of equal length."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.engine.decoding import Continuations
from arithlens.engine.forward import Edits, forward
from arithlens.engine.rows import Decoding, Edit, Result, Row
from arithlens.models.structure import input_device, rope_switch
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
        equal, size = list(group), max(1, tokens_per_pass // length)
        for start in range(0, len(equal), size):
            batch = equal[start : start + size]
            yield _run_batch(module, blocks, batch, decoding)
            advance(len(batch))


def _run_batch(
    module: PreTrainedModel, blocks: nn.ModuleList, rows: list[Row], decoding: Decoding | None
) -> Result:
    tokens = torch.tensor([row.tokens for row in rows], device=input_device(module))
    length = tokens.shape[1]
    read = [i * length + position for i, row in enumerate(rows) for position in row.positions]
    active = list(range(len(rows))) if decoding else []
    continuations = Continuations(rows, decoding or Decoding(0))
    activations = torch.empty(0, len(rows), 0, 0)
    state: dict[str, Any] = {}
    while True:
        fed = range(tokens.shape[1] - 1 if state else 0, tokens.shape[1])
        inputs = {"input_ids": tokens[:, fed.start :], "use_cache": bool(decoding), **state}
        if state and _takes_rotary_positions(module):
            inputs["position_ids"] = tokens.new_full((len(rows), 1), fed.start)
        last = [(row + 1) * len(fed) - 1 for row in active]
        done = forward(module, blocks, inputs, read, last, _edits(rows, fed), rows[0].components)
        if read:
            by_row = "layer (row position) width -> layer row position width"
            activations, read = rearrange(done.activations, by_row, row=len(rows)), []
        active = continuations.advance(active, done.logits)
        if not active:
            return continuations.result(activations)
        state = {name: done.output[name] for name in _STATE_NAMES if name in done.output}
        # Finished rows ride along, since not every kind of state can drop a row.
        latest = tokens.new_tensor([row[-1:] for row in continuations.tokens])
        tokens = torch.cat([tokens, latest], dim=1)
        if _starts_afresh(module, tokens, state):
            state = {}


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


def _edits(rows: list[Row], fed: range) -> Edits:
    edits: dict[Edit, list[tuple[int, int]]] = defaultdict(list)
    for index, row in enumerate(rows):
        for edit in row.edits:
            touched = (position for position in fed if position in edit.positions)
            edits[edit] += [(index * len(fed) + p - fed.start, p) for p in touched]
    return edits
