"""A model that the user holds, taken as it stands at each call."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from arithlens.errors import ArithlensError
from arithlens.models.adapter_folder import require_only_weights
from arithlens.models.devices import place_of
from arithlens.models.loading import LanguageModel
from arithlens.models.memory_budget import Place
from arithlens.models.placement import Placement
from arithlens.models.quantised import require_independent_rows
from arithlens.models.source import ModelSource
from arithlens.models.structure import input_device, require_blocks


def adopt(users_model: Any, tokenizer: Any) -> LanguageModel:
    """Take a Hugging Face or PEFT model that the user holds.

    Its source has no fingerprint. A PEFT model's adapters stay in their layers, unmerged.
    """
    module = _causal_model(users_model)
    _require_fitting_tokenizer(module, tokenizer)
    require_blocks(module)
    location = module.config.name_or_path or type(module).__name__
    is_folder = Path(location).is_absolute() or Path(location).is_dir()
    name = Path(location).resolve().name if is_folder else location
    if module is not users_model:
        name += " with an adapter"
    source = ModelSource(name, location, None, module.config, tokenizer, fingerprint="")
    model = as_it_stands(LanguageModel(source), module, tokenizer)
    require_independent_rows(module, name)
    return model


def as_it_stands(loaded: LanguageModel, module: PreTrainedModel, tokenizer: Any) -> LanguageModel:
    """`loaded`, with whatever the user has since done to its module and tokenizer."""
    require_uncompiled(module)
    if module.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise ArithlensError(
            f"This model's weights are {module.dtype}, and arithlens runs float32, bfloat16 and "
            "float16. Convert it with model.float()."
        )
    source = replace(
        loaded.source,
        config=copy.deepcopy(module.config),
        # What is known of a tokenizer is kept by its identity, and this one may have changed.
        tokenizer=copy.copy(tokenizer),
        own_generation_config=module.generation_config,
        model_class=type(module),
        in_memory=True,
    )
    device = input_device(module)
    dtype = str(module.dtype).removeprefix("torch.")
    model = LanguageModel(source, str(device), dtype, loaded.max_memory)
    placement = loaded.placement if loaded.max_memory else _placement_of(module)
    # These are cached properties, which would otherwise load the weights and choose their place.
    vars(model).update(module=module, device=device, placement=placement)
    model.is_users = True
    return model


def _require_fitting_tokenizer(module: PreTrainedModel, tokenizer: Any) -> None:
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise ArithlensError(
            "A Hugging Face model needs its tokenizer: load_model(model, tokenizer=tokenizer). "
            f"This one is a {type(tokenizer).__name__}."
        )
    vocabulary = module.config.get_text_config().vocab_size
    if len(tokenizer) > vocabulary:
        raise ArithlensError(
            f"The tokenizer has {len(tokenizer):,} tokens, and the model only {vocabulary:,}. "
            "Give the model's own tokenizer."
        )


def require_uncompiled(module: torch.nn.Module) -> None:
    """Compiled code does not see hooks that are added later, so a patch would do nothing."""
    for name, part in module.named_modules():
        place = f"model.{name}" if name else "model"
        inner = _wrapped_in(part)
        if inner:
            cure = f"{place} = {place}.{inner}"
        elif hasattr(vars(part).get("forward"), "_torchdynamo_orig_callable"):
            cure = f"{place}.forward = {place}.forward._torchdynamo_orig_callable"
        elif part._compiled_call_impl:
            cure = f"{place}._compiled_call_impl = None"
        else:
            continue
        raise ArithlensError(
            f"{place} is compiled or wrapped, which would hide our hooks from it. Undo that with: "
            f"{cure}"
        )


def _wrapped_in(part: torch.nn.Module) -> str:
    """The attribute under which torch.compile or a parallel wrapper keeps the real module."""
    if isinstance(part, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return "module"
    return "_orig_mod" if "_orig_mod" in part._modules else ""


def _causal_model(users_model: Any) -> PreTrainedModel:
    module = users_model
    if isinstance(users_model, torch.nn.Module):
        require_uncompiled(users_model)
    if hasattr(users_model, "get_base_model") and hasattr(users_model, "peft_config"):
        for config in users_model.peft_config.values():
            as_saved = config.to_dict() | {"peft_type": config.peft_type.value}
            require_only_weights(as_saved, "memory")
        module = users_model.get_base_model()
    if not isinstance(module, PreTrainedModel):
        raise ArithlensError(
            "load_model takes a name, a folder, a Hugging Face model or a PEFT model, not a "
            f"{type(users_model).__name__}."
        )
    if module.config.is_encoder_decoder or module.get_output_embeddings() is None:
        raise ArithlensError(
            f"A {type(module).__name__} is no causal language model with its output head. Load it "
            "with AutoModelForCausalLM."
        )
    return module


def _placement_of(module: PreTrainedModel) -> Placement:
    """Where the weights are now."""
    first = _place(input_device(module))
    device_map = {name: _place(weight.device) for name, weight in module.named_parameters()}
    is_spread = len(set(device_map.values())) > 1
    return Placement(first, device_map if is_spread else None)


def _place(device: torch.device) -> Place:
    return "disk" if device.type == "meta" else place_of(device)
