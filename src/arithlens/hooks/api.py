"""The public calls on a loaded model."""

import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from einops import pack, unpack
from numpy.typing import ArrayLike, NDArray
from torch import nn

from arithlens.answers.stopping import StopRule
from arithlens.engine.engine import Engine
from arithlens.engine.rows import Row, counted_from_start
from arithlens.errors import ArithlensError
from arithlens.hooks.activations import Activations
from arithlens.hooks.capture import Observation, observe
from arithlens.hooks.interventions import Patch, Steer, as_intervention, as_tensor
from arithlens.hooks.model import HookedModel, checked
from arithlens.models.adopted import adopt
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model
from arithlens.models.tokens import Tokens, encode
from arithlens.sites import RESID

Prompts = Iterable[str] | Iterable[Sequence[int]]


def load_model(
    name: str | os.PathLike[str] | nn.Module = "smollm2-135m",
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    trust_remote_code: bool = False,
    max_memory: str | None = None,
) -> HookedModel:
    """Load anything that `--model` takes, or wrap a Hugging Face or PEFT model and its tokenizer.

    A wrapped model is neither copied nor changed, and stays on its own device in its own precision.
    """
    if isinstance(name, HookedModel):
        raise ArithlensError("This model is loaded already. Give it to a study as it is.")
    if not isinstance(name, str | os.PathLike):
        if revision or max_memory or (device, dtype) != ("auto", "auto"):
            raise ArithlensError(
                "A model in memory is used as it is. Leave out revision, device, dtype and "
                "max_memory, or give its name."
            )
        return HookedModel(adopt(name, tokenizer))
    if tokenizer is not None:
        raise ArithlensError("tokenizer is for a model in memory. A named one brings its own.")
    source = find_model(os.fspath(name), revision, trust_remote_code)
    precision = str(dtype).removeprefix("torch.")
    return HookedModel(LanguageModel(source, str(device), precision, max_memory))


def capture(
    model: HookedModel,
    prompts: Prompts,
    *,
    positions: Sequence[int] | Sequence[Sequence[int]] | None = None,
    interventions: Sequence[Steer | Patch] = (),
    cache: bool = True,
    component: str = RESID,
) -> Activations:
    """A component at every layer, for texts or token ids: resid, attn, mlp, head or neuron.

    It is read at the last token, or at `positions`: one list of token indices for all prompts,
    or one list per prompt. Negative indices count from the end. A large capture is kept in
    temporary files, unless `cache` is false.
    """
    tokens = _tokens(model, prompts)
    places = [()] * len(tokens) if positions is None else _positions(positions, tokens)
    rows = [Row(*each, components=(component,)) for each in zip(tokens, places, strict=True)]
    return _observe(model, rows, interventions, cache).activations


def generate(
    model: HookedModel,
    prompts: Prompts,
    *,
    max_new_tokens: int = 20,
    stop: str | Sequence[str] = (),
    interventions: Sequence[Steer | Patch] = (),
    cache: bool = True,
) -> list[str]:
    """Greedy continuations. One ends with the token that completes any of the `stop` texts."""
    if max_new_tokens < 1:
        raise ArithlensError(f"max_new_tokens must be at least 1, not {max_new_tokens}.")
    rule = StopRule((stop,) if isinstance(stop, str) else tuple(stop))
    rows = [Row(tokens, stop=rule) for tokens in _tokens(model, prompts)]
    seen = _observe(model, rows, interventions, cache, capture=False, max_new_tokens=max_new_tokens)
    return [continuation.text for continuation in seen.continuations]


def unembed(model: HookedModel, residuals: ArrayLike) -> NDArray[np.float32]:
    """The logit lens: [..., d_model] to [..., vocabulary], by the model's own norm and head."""
    given = as_tensor(residuals)
    if given.shape[-1:] != (d_model := checked(model)._model.d_model,):
        raise ArithlensError(f"The last axis must have size {d_model}, not {tuple(given.shape)}.")
    rows, shapes = pack([given], "* d_model")
    logits = Engine(model.hf_model).unembed(rows).float().cpu().numpy()
    return unpack(logits, shapes, "* vocabulary")[0]


def _observe(
    model: HookedModel,
    rows: list[Row],
    interventions: Sequence[Steer | Patch],
    cache: bool,
    **options: Any,
) -> Observation:
    changes = [interventions] if isinstance(interventions, Steer | Patch) else interventions
    with model._in_use(identified=False) as used:
        for change in changes:
            rows = as_intervention(change)(used, rows)
        _require_a_token(rows, options.get("max_new_tokens", 0))
        return observe(used, rows, use_disk=cache, **options)


def _require_a_token(rows: list[Row], max_new_tokens: int) -> None:
    # The last token that is chosen is never fed back.
    fed = max(0, max_new_tokens - 1)
    for index, row in enumerate(rows):
        if any(
            not e.positions or min(e.positions[0], e.positions[-1]) >= len(row.tokens) + fed
            for e in row.edits
        ):
            raise ArithlensError(
                f"An intervention touches no token of prompt {index}, which has "
                f"{len(row.tokens)}. Check its positions."
            )


def _tokens(model: HookedModel, prompts: Prompts) -> list[Tokens]:
    checked(model)
    if isinstance(prompts, str):
        raise ArithlensError("Give a list of prompts, even for one: [prompt].")
    given: list[Any] = list(prompts)
    if all(isinstance(prompt, str) for prompt in given):
        return encode(model.tokenizer, given)
    try:
        return [tuple(map(operator.index, prompt)) for prompt in given]
    except TypeError:
        raise ArithlensError("Prompts must all be texts, or all be lists of token ids.") from None


def _positions(positions: Sequence[Any], prompts: list[Tokens]) -> list[tuple[int, ...]]:
    try:
        per_prompt = isinstance(positions[0], Iterable)
        lists = [list(map(operator.index, p)) for p in (positions if per_prompt else [positions])]
    except (TypeError, IndexError):
        raise ArithlensError(
            "positions must be a list of token indices, or one such list per prompt."
        ) from None
    lists *= 1 if per_prompt else len(prompts)
    if prompts and (len(lists) != len(prompts) or {len(p) for p in lists} != {len(lists[0]) or 1}):
        raise ArithlensError("Give every prompt a list of positions, all of one length.")
    return [
        counted_from_start(own, len(tokens), f"Prompt {index}")
        for index, (tokens, own) in enumerate(zip(prompts, lists, strict=False))
    ]
