"""Training hyperparameters: the user's choices over defaults that suit the model."""

import math
from dataclasses import dataclass, fields, replace

from arithlens.errors import ArithlensError
from arithlens.models.quantised import quantisation_of
from arithlens.models.source import ModelSource
from arithlens.models.tiny import is_tiny
from arithlens.settings.training import RecipeSettings


@dataclass(frozen=True)
class Recipe:
    """The defaults are those of Deng et al., where they give one."""

    method: str = "lora"
    epochs: int = 12
    learning_rate: float = 1e-4
    batch_size: int = 32
    warmup_steps: int = 5
    weight_decay: float = 0.01
    lora_rank: int = 64
    lora_alpha: int = 16
    adam_beta2: float = 0.999
    schedule: str = "linear"
    optimizer: str = "adamw"
    steps: int | None = None
    """If set, it replaces `epochs`."""

    def total_steps(self, examples: int) -> int:
        return self.steps or self.epochs * math.ceil(examples / self.batch_size)


_FROM_SCRATCH = Recipe(
    method="full",
    epochs=12,
    learning_rate=3e-3,
    batch_size=64,
    warmup_steps=50,
    weight_decay=0.1,
    adam_beta2=0.98,
)
_FROM_SCRATCH_WITH_MUON = replace(
    _FROM_SCRATCH,
    epochs=40,
    batch_size=128,
    warmup_steps=30,
    schedule="warmup_stable_decay",
    optimizer="muon",
)


def choose_recipe(settings: RecipeSettings, source: ModelSource) -> Recipe:
    """Return the defaults that suit the model, under whatever the settings give."""
    choices = {}
    for field in fields(Recipe):
        # Not every command has every option.
        value = getattr(settings, field.name, None)
        if value is not None:
            choices[field.name] = value
    recipe = replace(_defaults(settings, source), **choices)
    _require_method_to_suit(recipe, settings, source)
    return recipe


def _defaults(settings: RecipeSettings, source: ModelSource) -> Recipe:
    if not is_tiny(source.config):
        return Recipe(learning_rate=2e-4 if "Llama-3.1-8B" in source.location else 1e-4)
    optimizer = getattr(settings, "optimizer", None)
    if optimizer is None and getattr(settings, "supervise", None):
        optimizer = "muon"
    return _FROM_SCRATCH_WITH_MUON if optimizer == "muon" else _FROM_SCRATCH


def _require_method_to_suit(recipe: Recipe, settings: RecipeSettings, source: ModelSource) -> None:
    if recipe.method == "lora" and source.random_seed is not None:
        raise ArithlensError(f"{source.name} has no trained weights to adapt. Use --method full.")
    if recipe.method == "full" and quantisation_of(source.config):
        raise ArithlensError(
            f"{source.name} is quantised, so its own weights cannot be trained. Use --method lora."
        )
    sizes_lora = settings.lora_rank or settings.lora_alpha
    if sizes_lora and (recipe.method == "full" or source.adapter):
        raise ArithlensError(
            "--lora-rank and --lora-alpha shape a new adapter, and this run makes none. "
            "Leave them out."
        )
