"""Which of a model's weights are trained, or are given an adapter."""

from peft import LoraConfig
from torch import nn
from transformers import PreTrainedModel

from arithlens.models.structure import language_parts
from arithlens.training.recipe import Recipe


def lora_config(module: PreTrainedModel, recipe: Recipe) -> LoraConfig:
    """Describe a new adapter on every linear map that text passes through and that can take one."""
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=recipe.lora_rank,
        lora_alpha=recipe.lora_alpha,
        use_rslora=True,
        target_modules="all-linear",
        target_parameters=_stacked_experts(module) or None,
        exclude_modules=[*_other_towers(module), *_read_by_kernels(module)] or None,
        fan_in_fan_out=any(type(part).__name__ == "Conv1D" for part in module.modules()),
    )


def freeze_other_towers(module: PreTrainedModel) -> None:
    """Stop training the layers that text never passes through, such as those for images.

    They would get no gradient, and DDP waits for one from every weight that is trained.
    """
    for name in _other_towers(module):
        for weight in module.get_submodule(name).parameters(recurse=False):
            weight.requires_grad_(False)


def _stacked_experts(module: PreTrainedModel) -> list[str]:
    """Name the matrices that a mixture of experts keeps as one [expert, in, out] weight."""
    names = []
    for name, part in module.named_modules():
        if name.endswith("experts"):
            for weight_name, weight in part.named_parameters(recurse=False):
                if weight.ndim == 3:
                    names.append(f"{name}.{weight_name}")
    return names


def _read_by_kernels(module: PreTrainedModel) -> list[str]:
    """Name the layers whose weights a state-space mixer reads itself, which skips an adapter."""
    names = []
    for name, part in module.named_modules():
        is_mixer = hasattr(part, "A_log") and hasattr(part, "D")
        for layer in ("x_proj", "dt_proj", "out_proj"):
            if is_mixer and hasattr(part, layer):
                names.append(f"{name}.{layer}")
    return names


def _other_towers(module: PreTrainedModel) -> list[str]:
    """Name the layers that have weights and that text never passes through."""
    language_layers: set[nn.Module] = set()
    for part in language_parts(module):
        language_layers.update(part.modules())
    names = []
    for name, layer in module.named_modules():
        if layer not in language_layers and list(layer.parameters(recurse=False)):
            names.append(name)
    return names
