"""The model that users hold: an unmodified Hugging Face model with TransformerLens's calls."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import torch
from torch import Tensor
from transformer_lens import HookedRootModule

from arithlens.engine.trials import forget_trials
from arithlens.errors import ArithlensError
from arithlens.hooks.foreign_code import is_patched, runs_users_code
from arithlens.hooks.hook_points import HookPoints, ModulesByName
from arithlens.models.adopted import as_it_stands, require_uncompiled
from arithlens.models.linear import float32_head
from arithlens.models.loading import LanguageModel
from arithlens.models.sample import without_dropout
from arithlens.models.structure import find_blocks, input_device
from arithlens.models.sublayers import trace_again
from arithlens.models.tokens import encode
from arithlens.models.weights_hash import fingerprint_of, weights_of

if TYPE_CHECKING:
    from transformer_lens.model_bridge import TransformerBridge


class HookedModel(HookedRootModule):
    """A model for `capture` and `generate`, with `run_with_hooks`, `run_with_cache` and `hooks`."""

    def __init__(self, model: LanguageModel):
        super().__init__()
        self._model = model
        self.tokenizer = model.tokenizer
        self._points = HookPoints(model)
        self.blocks = self._points.blocks
        # `setup` writes a name into every module that it finds, so the model comes after it.
        self.setup()
        self.mod_dict = ModulesByName(self.mod_dict)
        self.hf_model = model.module
        comes_from_files = bool(model.source.fingerprint)
        self._weights_of_its_files = weights_of(model.module) if comes_from_files else None

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        """The model has our hook points only during our calls."""
        with without_dropout(self.hf_model), self._points.attached():
            yield

    def forward(self, tokens: str | Tensor, **options: Any) -> Tensor:
        """Logits [batch, position, vocabulary] for one text or a [batch, position] of ids."""
        if isinstance(tokens, str):
            tokens = torch.tensor(encode(self.tokenizer, [tokens]))
        if not isinstance(tokens, Tensor):
            raise ArithlensError("Call the model on one text, or on a tensor of token ids.")
        require_uncompiled(self.hf_model)
        inputs = tokens.to(input_device(self.hf_model))
        options.setdefault("use_cache", False)
        with self._hooked(), float32_head(self.hf_model):
            return self.hf_model(input_ids=inputs, **options).logits

    def to_bridge(self) -> "TransformerBridge":
        """A full TransformerLens bridge, on a copy of the weights. Give it token ids."""
        from transformer_lens.model_bridge.sources import build_bridge_from_module

        if self._model.placement.device_map:
            raise ArithlensError("A bridge needs the whole model on one device. Load it so.")
        # Wrapping rewrites a model in place.
        twin = copy.deepcopy(self.hf_model)
        for block in find_blocks(twin):
            block._forward_pre_hooks.clear()
            block._forward_hooks.clear()
        twin.set_attn_implementation("eager")
        # Not `boot_transformers`, which runs pip for a multimodal model's image processor.
        return build_bridge_from_module(
            twin,
            type(twin).__name__,
            hf_config=twin.config,
            tokenizer=copy.deepcopy(self.tokenizer),
            model_name=self._model.source.location,
        ).eval()

    def _is_rewired(self) -> bool:
        """Whether a user's hooks or code are in it."""
        return (
            any(point.fwd_hooks or point.bwd_hooks for point in self.hook_points())
            or runs_users_code(self.hf_model)
            or is_patched(self.hf_model.config, input_device(self.hf_model))
        )

    def _fingerprint(self) -> str:
        """That of its files, if it came from some and still has their weights."""
        weights = weights_of(self.hf_model)
        if weights == self._weights_of_its_files:
            return self._model.source.fingerprint
        return fingerprint_of(self.hf_model, weights)

    @contextmanager
    def _in_use(self, identified: bool = True) -> Iterator[LanguageModel]:
        """The model as it stands. If `identified`, it has the fingerprint that a run records."""
        model = as_it_stands(self._model, self.hf_model, self.tokenizer)
        model.is_rewired = self._is_rewired()
        if not model.is_rewired:
            forget_trials(self.hf_model)
            trace_again(self.hf_model)
        if identified:
            # Hashing runs the model, which would set off the user's hooks.
            fingerprint = uuid4().hex if model.is_rewired else self._fingerprint()
            model.source = replace(model.source, fingerprint=fingerprint)
        with self._hooked() if model.is_rewired else nullcontext():
            yield model


def checked(model: object) -> HookedModel:
    """Return `model`, or refuse it if it is not from `load_model`."""
    if isinstance(model, HookedModel):
        return model
    cure = "load_model(model, tokenizer=tokenizer)"
    if isinstance(model, str):
        cure = "load_model(name)"
    raise ArithlensError(
        f"model must come from arithlens.load_model, and this is a {type(model).__name__}. Give it "
        f"{cure}."
    )
