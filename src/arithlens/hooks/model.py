"""TransformerLens hook points on an unmodified Hugging Face model."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint
from transformers import PreTrainedModel

from arithlens.engine.trials import forget_trials
from arithlens.errors import ArithlensError
from arithlens.hooks.library_changes import is_patched
from arithlens.models.adopted import as_it_stands, require_uncompiled, runs_users_code
from arithlens.models.components import at_input, at_output, sublayers_of, watch
from arithlens.models.linear import float32_head
from arithlens.models.loading import LanguageModel
from arithlens.models.sample import without_dropout
from arithlens.models.structure import find_blocks, input_device
from arithlens.models.sublayers import trace_again
from arithlens.models.tokens import encode
from arithlens.models.weights_hash import fingerprint_of, weights_of
from arithlens.sites import ATTN, HEAD, MLP, NEURON

if TYPE_CHECKING:
    from transformer_lens.model_bridge import TransformerBridge


# TransformerLens's names for them within a block.
_NAMES = {
    ATTN: "hook_attn_out",
    MLP: "hook_mlp_out",
    HEAD: "attn.hook_z",
    NEURON: "mlp.hook_post",
}


def _add_point(block: nn.Module, name: str) -> HookPoint:
    *owner, own = name.split(".")
    if owner:
        block.add_module(owner[0], nn.Module())
    block.get_submodule(".".join(owner)).add_module(own, point := HookPoint())
    return point


def _through(
    points: list[list[HookPoint]], shape: tuple[int, ...], layer: int, x: Tensor
) -> Tensor:
    shaped = x.unflatten(-1, shape) if len(shape) > 1 else x
    for point in points[layer]:
        shaped = point(shaped)
    return shaped.flatten(-2) if len(shape) > 1 else shaped


class _HookPoints(dict[str, nn.Module]):
    def __missing__(self, name: str) -> nn.Module:
        first = [key for key in self if key.startswith("blocks.0.") and "hook" in key]
        raise ArithlensError(
            f"This model has no hook point {name}. Each block has {', '.join(first)}, under its "
            "own number. For TransformerLens's others, use model.to_bridge()."
        )


class HookedModel(HookedRootModule):
    """A model for `capture` and `generate`, with `run_with_hooks`, `run_with_cache` and `hooks`."""

    def __init__(self, model: LanguageModel):
        super().__init__()
        self._model = model
        self.tokenizer = model.tokenizer
        self._attach = self._add_hook_points(model.module)
        # `setup` writes a name into every module that it finds, so the model comes after it.
        self.setup()
        self.mod_dict = _HookPoints(self.mod_dict)
        self.hf_model = model.module
        self._weights_of_its_files = model.source.fingerprint and weights_of(model.module)

    def _add_hook_points(self, module: PreTrainedModel) -> list[Callable[[], Any]]:
        """For the stream, under both of its names, and each other component that the model has.

        Returns the calls that put them into the model.
        """
        blocks = find_blocks(module)
        self.blocks = nn.ModuleList(nn.Module() for _ in blocks)
        attach: list[Callable[[], Any]] = []
        for block, points in zip(blocks, self.blocks, strict=True):
            for register, hook, names in (
                (block.register_forward_pre_hook, at_input, ("hook_in", "hook_resid_pre")),
                (block.register_forward_hook, at_output, ("hook_resid_post", "hook_out")),
            ):
                own = [[_add_point(points, name) for name in names]]
                attach.append(partial(register, partial(hook, partial(_through, own, ()), 0)))
        for component, name in _NAMES.items():
            with suppress(ArithlensError):
                shape = self._model.shape_of(component)
                sublayers_of(module, component)
                own = [[_add_point(points, name)] for points in self.blocks]
                visit = partial(_through, own, shape)
                attach.append(partial(watch, module, blocks, component, visit))
        return attach

    def _attached(self) -> list[RemovableHandle]:
        made = [attach() for attach in self._attach]
        return [handle for each in made for handle in (each if isinstance(each, list) else [each])]

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        """The model has our hook points only during our calls."""
        with without_dropout(self.hf_model), ExitStack() as stack:
            for handle in self._attached():
                stack.enter_context(handle)
            yield

    def forward(self, tokens: str | Tensor, **options: Any) -> Tensor:
        """Logits [batch, position, vocabulary] for one text or a [batch, position] of ids."""
        if isinstance(tokens, str):
            tokens = torch.tensor(encode(self.tokenizer, [tokens]))
        if not isinstance(tokens, Tensor):
            raise ArithlensError("Call the model on one text, or on a tensor of token ids.")
        require_uncompiled(self.hf_model)
        inputs = tokens.to(input_device(self.hf_model))
        with self._hooked(), float32_head(self.hf_model):
            return self.hf_model(input_ids=inputs, **{"use_cache": False, **options}).logits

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
    if isinstance(model, HookedModel):
        return model
    cure = (
        "load_model(name)" if isinstance(model, str) else "load_model(model, tokenizer=tokenizer)"
    )
    raise ArithlensError(
        f"model must come from arithlens.load_model, and this is a {type(model).__name__}. Give it "
        f"{cure}."
    )
