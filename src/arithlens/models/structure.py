"""What the rest of the package needs to know of a Hugging Face module, found by structure."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from arithlens.errors import ArithlensError


def find_blocks(module: PreTrainedModel) -> nn.ModuleList:
    """The transformer blocks: the decoder's heaviest list with one entry per layer."""
    depth = getattr(module.config.get_text_config(), "num_hidden_layers", None)
    for scope in (module.get_decoder(), module):
        lists = [m for m in scope.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
        if lists:
            return max(lists, key=lambda blocks: sum(p.numel() for p in blocks.parameters()))
    raise ArithlensError(
        f"{type(module).__name__} has no single stack of blocks, so its residual stream cannot "
        "be read. Use a decoder-only language model."
    )


def residual_of(block_output: Any) -> Tensor:
    """Older blocks return a tuple that starts with the residual stream."""
    return block_output if isinstance(block_output, Tensor) else block_output[0]


def with_residual(block_output: Any, residual: Tensor) -> Any:
    return residual if isinstance(block_output, Tensor) else (residual, *block_output[1:])


def context_length(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def input_device(module: PreTrainedModel) -> torch.device:
    """Where token ids go. `module.device` is `meta` when the first weights are offloaded."""
    embedding = module.get_input_embeddings()
    runs_on = getattr(getattr(embedding, "_hf_hook", None), "execution_device", None)
    return next(embedding.parameters()).device if runs_on is None else torch.device(runs_on)


def language_parts(module: PreTrainedModel) -> list[nn.Module]:
    """The decoder and the head: all of a text model, and not a multimodal one's other towers."""
    is_multimodal = module.config.get_text_config() is not module.config
    return [module.get_decoder(), module.get_output_embeddings()] if is_multimodal else [module]
