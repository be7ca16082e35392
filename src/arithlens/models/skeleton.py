"""A model built from its config alone."""

import copy
from typing import Any

import torch
from accelerate import init_empty_weights
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.models.hub import needs_remote_code
from arithlens.models.source import ModelSource


def model_options(source: ModelSource, dtype: torch.dtype | str) -> dict[str, Any]:
    options: dict[str, Any] = {"dtype": dtype, "trust_remote_code": source.trust_remote_code}
    if getattr(source.config.get_text_config(), "attn_logit_softcapping", None):
        # SDPA has no such cap, and would leave it out without a word.
        options["attn_implementation"] = "eager"
    return options


def from_config(source: ModelSource, dtype: torch.dtype | str) -> PreTrainedModel:
    options = model_options(source, dtype)
    if source.model_class:
        del options["trust_remote_code"]
        return source.model_class._from_config(copy.deepcopy(source.config), **options)
    code = getattr(source.config, "auto_map", {}).get("AutoModelForCausalLM")
    known = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(source.config), None)
    # Once fetched, the class is reused, and transformers would hand it this argument.
    is_fetched = known and not known.__module__.startswith("transformers.")
    if source.trust_remote_code and code and "--" not in code and not is_fetched:
        # Or the model's own code would come from its main branch, which the user has not read.
        options["code_revision"] = source.commit
    return AutoModelForCausalLM.from_config(copy.deepcopy(source.config), **options)


def skeleton(source: ModelSource, dtype: torch.dtype) -> PreTrainedModel:
    """The model with shapes and no weights."""
    try:
        with init_empty_weights(), torch.random.fork_rng(devices=[]):
            module = from_config(source, dtype)
    except ValueError as error:
        if "trust_remote_code" in str(error):
            raise needs_remote_code(source.name) from error
        raise ArithlensError(f"{source.name} is not a causal language model.") from error
    module.tie_weights()
    return module


def weight_bytes(module: torch.nn.Module) -> int:
    return sum(weight.numel() * weight.element_size() for weight in module.parameters())
