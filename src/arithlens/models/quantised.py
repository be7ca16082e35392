"""Quantised models, and those of them on which no study would be right."""

from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from arithlens.errors import ArithlensError
from arithlens.models.sample import inference
from arithlens.models.structure import input_device


def quantisation_of(config: PreTrainedConfig) -> dict[str, Any]:
    """The quantisation's settings, which are empty for a model that is not quantised."""
    quantisation = getattr(config, "quantization_config", None) or {}
    return quantisation if isinstance(quantisation, dict) else quantisation.to_dict()


def require_no_shared_outliers(config: PreTrainedConfig, name: str) -> None:
    """LLM.int8 keeps in 16 bits any feature that is large in some row of the batch."""
    quantisation = quantisation_of(config)
    if quantisation.get("load_in_8bit") and quantisation.get("llm_int8_threshold", 6.0):
        raise ArithlensError(
            f"{name} is quantised with LLM.int8, under which a prompt's activations depend on the "
            "other prompts in its batch. Load it in 4 bits, or with llm_int8_threshold=0."
        )


def require_independent_rows(module: PreTrainedModel, name: str) -> None:
    """Other schemes can share a scale within a batch, which one small trial shows."""
    if not quantisation_of(module.config):
        return
    require_no_shared_outliers(module.config, name)
    last = module.config.get_text_config().vocab_size - 1
    tokens = (torch.linspace(0.1, 1, 32) ** 3 * last).long().view(4, 8).to(input_device(module))
    # Equal shapes take the same kernels, so only the other rows differ between the two.
    with inference(module):
        alone = module(input_ids=tokens[:1].repeat(4, 1), use_cache=False).logits[0].float()
        in_company = module(input_ids=tokens, use_cache=False).logits[0].float()
    moved = float((alone - in_company).std() / alone.std())
    if moved > max(1e-4, 2 * torch.finfo(module.dtype).eps):
        raise ArithlensError(
            f"{name} is quantised so that a prompt's logits depend on the other prompts in its "
            f"batch, by {moved:.1%} of their spread. Use a scheme that quantises only weights."
        )
