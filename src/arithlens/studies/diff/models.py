"""From --model and --base to the two models."""

from arithlens.errors import ArithlensError
from arithlens.models.loading import LanguageModel
from arithlens.models.side_by_side import side_by_side
from arithlens.models.source import ModelSource, find_model, find_starting_model
from arithlens.settings.in_memory import InMemory
from arithlens.studies.diff.settings import DiffSettings


def base_and_tuned(
    settings: DiffSettings, tuned: LanguageModel
) -> tuple[LanguageModel, LanguageModel]:
    """A model that is given by name takes the other's device and precision."""
    if isinstance(settings.base, InMemory):
        base = settings.base.value
        return side_by_side(base, tuned if tuned.is_users else base.with_source(tuned.source))
    return side_by_side(tuned.with_source(_base_source(settings, tuned.source)), tuned)


def _base_source(settings: DiffSettings, tuned: ModelSource) -> ModelSource:
    trust = settings.trust_remote_code
    if settings.base is not None:
        return find_model(settings.base, None, trust)
    if tuned.run:
        return find_starting_model(tuned.run, trust)
    if tuned.adapter:
        return find_model(tuned.location, tuned.commit, trust)
    raise ArithlensError(
        f"{tuned.name} does not record what it was trained from. Name that with --base (in Python, "
        "base=)."
    )
