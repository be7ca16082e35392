"""Putting a PEFT adapter on its base model, and merging it only where that changes nothing."""

import math
import warnings
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.models.adapter_folder import unmergeable
from arithlens.models.quantised import quantisation_of
from arithlens.models.sample import logit_distance, rounding_in, sample_logits
from arithlens.models.source import ModelSource

# A merge may move the logits by this `logit_distance`, or by this share of the adapter's effect.
_UNSEEN = 1e-4
_MOST_OF_EFFECT = 0.2
_SPARE_COPIES = (".modules_to_save.weight", ".modules_to_save.bias")


def attach_adapter(module: PreTrainedModel, source: ModelSource, trainable: bool = False) -> Any:
    from peft import PeftConfig, get_peft_model  # Slow to import, and most models have no adapter.

    folder = str(source.adapter)
    _resize(module, source.config.get_text_config().vocab_size)
    try:
        if not any(Path(folder).glob("adapter_model.*")):
            raise ValueError("it has no adapter_model.safetensors")
        config = PeftConfig.from_pretrained(folder)
        config.inference_mode = not trainable
        config.base_model_name_or_path = None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*tie_word_embeddings")  # See `_untie`.
            adapted = get_peft_model(module, config)
        report = adapted.load_adapter(folder, "default", is_trainable=trainable, torch_device="cpu")
        # PEFT saves a resized embedding that it also trained under three names.
        unexpected = [key for key in report.unexpected_keys if not key.endswith(_SPARE_COPIES)]
        faulty = [*report.missing_keys, *unexpected]
        if faulty:
            raise ValueError(f"{len(faulty)} weights do not match, such as {faulty[0]}")
    except torch.OutOfMemoryError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise ArithlensError(
            f"The adapter in {folder} does not fit {source.location}: {str(error)[:300]}. "
            "Check the base model in its adapter_config.json, or save it again."
        ) from error
    source.require_unchanged()
    return adapted


def with_adapter(module: PreTrainedModel, source: ModelSource) -> PreTrainedModel:
    """Merged in float32. Narrower weights would round it away, so there it stays in its layers."""
    if module.dtype == torch.float32 and not quantisation_of(module.config):
        return merge_adapter(module, source)
    attach_adapter(module, source)
    return module


def merge_adapter(
    module: PreTrainedModel, source: ModelSource, copy: Callable[[Tensor], Tensor] = torch.clone
) -> PreTrainedModel:
    """`module` with its adapter in its weights. `copy` makes room for a further matrix."""
    _require_unquantised(module)
    adapted = attach_adapter(module, source)
    expected = sample_logits(module, adapted)
    with adapted.disable_adapter():
        effect = logit_distance(sample_logits(module, adapted), expected)
    kind = adapted.active_peft_config.peft_type.value
    _untie(module, copy)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*tie_word_embeddings")
            merged = adapted.merge_and_unload()
    except torch.OutOfMemoryError:
        raise
    except (AttributeError, RuntimeError, ValueError, TypeError) as error:
        raise unmergeable(source.adapter, f"{kind} ({str(error)[:150]})") from error
    moved = logit_distance(sample_logits(merged), expected)
    allowed = min(rounding_in(merged.dtype), max(_UNSEEN, _MOST_OF_EFFECT * effect))
    if math.isnan(moved) or moved > allowed:
        cure = "Use --dtype float32" if merged.dtype.itemsize < 4 else "Train it another way"
        raise ArithlensError(
            f"Merging the {kind} adapter in {source.adapter} would change the model: its logits "
            f"move by {moved:.2g} of their standard deviation, and the adapter itself moves them "
            f"by {effect:.2g}. {cure}."
        )
    return merged


def _require_unquantised(module: PreTrainedModel) -> None:
    if quantisation_of(module.config):
        raise ArithlensError(
            "This needs the adapter merged, and quantised weights would round it away. Give the "
            "adapter's folder as the model, on one device and without --max-memory."
        )


def merged_copy(module: Any) -> PreTrainedModel:
    """A copy with the layers of PEFT folded into the weights; `module` itself if it has none."""
    if not any(type(part).__module__.startswith("peft.") for part in module.modules()):
        return module
    _require_unquantised(module)
    merged = deepcopy(module)
    _untie(merged, torch.clone)
    if any(hasattr(end, "original_module") for end in _ends(merged)):
        merged.config.tie_word_embeddings = False
    for name, part in list(merged.named_modules()):
        if hasattr(part, "original_module"):
            merged.set_submodule(name, _module_in_use(part))
        elif hasattr(part, "get_base_layer"):
            if not (part.merged or part.disable_adapters):
                part.merge()
            merged.set_submodule(name, part.get_base_layer())
    vars(merged).pop("peft_config", None)
    return merged


def folded(part: Any) -> nn.Module:
    """A layer of PEFT as the plain one that it stands for, in float32. Any other is as it is."""
    if hasattr(part, "original_module"):
        return _module_in_use(part)
    if not hasattr(part, "get_base_layer"):
        return part
    merged = deepcopy(part).float()
    for layer in merged.modules():
        if hasattr(layer, "get_base_layer") and not (layer.merged or layer.disable_adapters):
            layer.merge()
    return merged.get_base_layer()


def _module_in_use(wrapper: Any) -> nn.Module:
    """The trained copy that an active adapter keeps of a module, or else the original."""
    if not wrapper.disable_adapters:
        for adapter, trained in wrapper.modules_to_save.items():
            if adapter in wrapper.active_adapters:
                return trained
    return wrapper.original_module


def _resize(module: PreTrainedModel, tokens: int) -> None:
    """New rows start at the mean of the old, so that none is random if the adapter lacks it."""
    before = module.config.get_text_config().vocab_size
    if tokens == before:
        return
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        module.resize_token_embeddings(tokens, mean_resizing=False)
        for layer in (module.get_input_embeddings(), module.get_output_embeddings()):
            for weight in layer.parameters(recurse=False):
                weight[before:] = weight[:before].mean(dim=0)


def _ends(module: PreTrainedModel) -> list[Any]:
    return [module.get_input_embeddings(), module.get_output_embeddings()]


def _untie(module: PreTrainedModel, copy: Callable[[Tensor], Tensor]) -> None:
    """An adapter on the head or the embedding changes that one, though the two share a matrix."""
    ends = _ends(module)
    embedding, head = (getattr(layer, "base_layer", layer) for layer in ends)
    is_adapted = any(hasattr(layer, "base_layer") for layer in ends)
    if is_adapted and head.weight.data_ptr() == embedding.weight.data_ptr():
        head.weight = nn.Parameter(copy(head.weight.detach()), requires_grad=False)
        module.config.get_text_config().tie_word_embeddings = False
        module.config.tie_word_embeddings = False
