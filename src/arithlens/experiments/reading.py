"""Running prompts as a step of a study."""

from collections.abc import Iterable, Sequence
from typing import Any

from arithlens.engine.rows import Row
from arithlens.hooks.capture import Observation, observe
from arithlens.models.loading import LanguageModel
from arithlens.models.tokens import Tokens
from arithlens.progress import note, stage


def read(
    what: str, model: LanguageModel, prompts: Sequence[Tokens | Row], **options: Any
) -> Observation:
    with stage(f"Running {len(prompts):,} prompts: {what}", len(prompts)) as advance:
        return observe(model, prompts, advance=advance, **options)


def announced(warnings: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(warnings))
    for warning in distinct:
        note(f"Warning: {warning}")
    return distinct
