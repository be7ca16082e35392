"""Steer: what a model writes under each of several interventions."""

from collections.abc import Sequence

from arithlens.engine.rows import Row
from arithlens.engine.text import Continuation
from arithlens.hooks.capture import observe
from arithlens.hooks.interventions import Intervention
from arithlens.models.loading import LanguageModel


def steer(
    model: LanguageModel,
    rows: Sequence[Row],
    interventions: Sequence[Intervention],
    max_new_tokens: int = 1,
    what: str = "steering",
) -> list[list[Continuation]]:
    """[intervention][row]. All run together, and share the tokens before an intervention's site."""
    asked: list[Row] = []
    for intervention in interventions:
        asked += intervention(model, rows)
    observed = observe(model, asked, what, capture=False, max_new_tokens=max_new_tokens)
    written = observed.continuations
    return [written[start : start + len(rows)] for start in range(0, len(asked), len(rows))]
