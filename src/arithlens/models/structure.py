"""What the rest of the package needs to know of a Hugging Face module, found by structure."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from arithlens.errors import ArithlensError

NOT_ONCE_EACH = "its blocks do not each run once on a text"
NOT_ONE_VECTOR = "its blocks do not hand on one vector for each token"


def find_blocks(module: PreTrainedModel) -> nn.ModuleList:
    """The transformer blocks: the decoder's heaviest list with one entry per layer."""
    config = module.config.get_text_config()
    depth = getattr(config, "num_hidden_layers", None)
    for scope in (module.get_decoder(), module):
        stacks = [stack for stack in _module_lists(scope, config) if len(stack) == depth]
        if stacks:
            return max(stacks, key=_parameter_count)
    raise unreadable(module, "it has no single stack of blocks, one for each layer in its config")


def require_blocks(module: PreTrainedModel) -> None:
    """Refuse a model that has no stack of blocks."""
    find_blocks(module)


def _module_lists(scope: nn.Module, config: PreTrainedConfig) -> list[nn.ModuleList]:
    lists = []
    for owner in scope.modules():
        # A tower for images or sound may be as deep, and has a config of another kind.
        if isinstance(getattr(owner, "config", config), type(config)):
            lists += [child for child in owner.children() if isinstance(child, nn.ModuleList)]
    return lists


def _parameter_count(part: nn.Module) -> int:
    return sum(weight.numel() for weight in part.parameters())


def unreadable(module: PreTrainedModel, reason: str) -> ArithlensError:
    return ArithlensError(
        f"The residual stream of {type(module).__name__} cannot be read: {reason}. Use a standard "
        "decoder-only language model."
    )


def layer_configs(config: PreTrainedConfig) -> list[Any]:
    """One for each block. A config whose blocks differ refuses to give one value for them all."""
    text: Any = config.get_text_config()
    if getattr(text, "is_heterogeneous", False):
        return list(text.per_layer_config)
    return [text] * text.num_hidden_layers


def residual_of(block_output: Any) -> Tensor:
    """Older blocks return a tuple that starts with the residual stream."""
    return block_output if isinstance(block_output, Tensor) else block_output[0]


def with_residual(block_output: Any, residual: Tensor) -> Any:
    if isinstance(block_output, Tensor):
        return residual
    return type(block_output)([residual, *block_output[1:]])


def context_length(config: PreTrainedConfig) -> int | None:
    """None if there is no limit, which some configs write as -1."""
    length = getattr(config.get_text_config(), "max_position_embeddings", None)
    return length if length and length > 0 else None


def rope_switch(config: PreTrainedConfig) -> int | None:
    """The length past which LongRoPE turns to other frequencies, for all of a batch's tokens."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    by_layer_type = [entry for entry in rope.values() if isinstance(entry, dict)]
    for parameters in (rope, *by_layer_type):
        if parameters.get("rope_type") == "longrope":
            return parameters.get("original_max_position_embeddings", 0)
    return None


def input_device(module: PreTrainedModel) -> torch.device:
    """Where token ids go. `module.device` is `meta` when the first weights are offloaded."""
    embedding = module.get_input_embeddings()
    offloading_hook = getattr(embedding, "_hf_hook", None)
    runs_on = getattr(offloading_hook, "execution_device", None)
    return next(embedding.parameters()).device if runs_on is None else torch.device(runs_on)


def language_parts(module: PreTrainedModel) -> list[nn.Module]:
    """The decoder and the head: all of a text model, and not a multimodal one's other towers."""
    is_multimodal = module.config.get_text_config() is not module.config
    return [module.get_decoder(), module.get_output_embeddings()] if is_multimodal else [module]
