"""From TASK to the contrasts that a run uses."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from arithlens.datasets.formats import find_templates
from arithlens.datasets.prompt_pairs import PROMPTS
from arithlens.datasets.rules import Rule
from arithlens.datasets.subtraction import MOST_PAIRS, difference
from arithlens.engine.text import require_fit
from arithlens.errors import ArithlensError
from arithlens.models.source import ModelSource
from arithlens.models.tokens import encode
from arithlens.settings.in_memory import InMemory
from arithlens.studies.circuit.behaviour import MOST_ANSWERED, room_for_answers
from arithlens.studies.circuit.contrasts import Contrast, at_answers, with_readout
from arithlens.studies.circuit.faithfulness import LEAST_GROUPS
from arithlens.studies.circuit.greater_than import greater_than
from arithlens.studies.circuit.places import Place, as_pair, places_of
from arithlens.studies.circuit.settings import (
    GREATER_THAN,
    SIGN,
    TABLE,
    USUAL_PAIRS,
    CircuitSettings,
)
from arithlens.studies.common.direct_answers import require_direct_answers
from arithlens.studies.common.subtraction.tasks import Subtractions, at_the_sign
from arithlens.tasks.task import Task

_NO_PAIRS = (
    "No two of these prompts have as many tokens and answers that one token tells apart. Use "
    "another --subset, such as 10-99, or another rule."
)


@dataclass(frozen=True)
class Asked:
    places: list[Place]
    answered: Task | None = None
    """The prompts to which the model writes whole answers, for sign and for rules."""
    warnings: list[str] = field(default_factory=list)


def ask(settings: CircuitSettings, model: ModelSource) -> Asked:
    rng = random.Random(settings.seed)
    if settings.kind == TABLE:
        contrasts = _from_table(settings, model)
        contrasts = _sample(contrasts, settings.pairs or len(contrasts), rng)
        asked = Asked([Place(contrasts)], warnings=list(_overlap(contrasts, model)))
    elif settings.kind == GREATER_THAN:
        count = settings.pairs or USUAL_PAIRS
        asked = Asked([Place(greater_than(model.tokenizer, count, settings.seed))])
    else:
        asked = _arithmetic(settings, model, rng)
    contrasts = [contrast for place in asked.places for contrast in place.contrasts]
    for side in PROMPTS:
        names = [f"The {side} in {each.text.place or 'a pair'}" for each in contrasts]
        require_fit(model.config, [getattr(each, side) for each in contrasts], 1, names)
    if asked.answered:
        asked.answered.require_fit(room_for_answers(asked.answered))
    elif settings.kind == TABLE and contrasts[0].text.answers:
        answered = [c.text.base + c.text.answers[0] for c in contrasts if c.text.answers]
        names = [f"The base with its answer in {each.text.place}" for each in contrasts]
        require_fit(model.config, encode(model.tokenizer, answered), 1, names)
    if isinstance(settings.readout, InMemory):
        function = settings.readout.value
        places = [replace(p, contrasts=with_readout(p.contrasts, function)) for p in asked.places]
        return replace(asked, places=places)
    return asked


def _overlap(contrasts: list[Contrast], model: ModelSource) -> Iterator[str]:
    prompts = [getattr(contrast.text, side) for contrast in contrasts for side in PROMPTS]
    if model.trained_on and (count := model.trained_on.count_trained(prompts)):
        yield f"The model was fine-tuned on the problems of {count:,} of {len(prompts):,} prompts."


def _sample(contrasts: list[Contrast], count: int, rng: random.Random) -> list[Contrast]:
    rows = rng.sample(range(len(contrasts)), min(count, len(contrasts)))
    return [contrasts[row] for row in sorted(rows)]


def _arithmetic(settings: CircuitSettings, model: ModelSource, rng: random.Random) -> Asked:
    require_direct_answers(model, settings.template)
    is_sign = settings.kind == SIGN
    count = settings.pairs or USUAL_PAIRS
    rule = Rule.parse("a-b" if is_sign else settings.task)
    # A late place needs many problems, to find those whose answers agree up to it.
    most = max(2 * count, MOST_PAIRS // 4 if is_sign else MOST_PAIRS)
    templates = [settings.template] if settings.template else []
    operands = Subtractions(
        model, settings.subset, most, templates, settings.chat, settings.seed, settings.shots
    )
    if not (templates or model.trained_on):
        operands.formats = find_templates(["1" if is_sign else "plain"])
    operands.begin_replies()
    warnings = list(operands.model_warnings(rule=rule.text))
    if is_sign:
        task = operands.task(difference)
        contrasts = _sample(_lined_up(list(_swapped(at_the_sign(task))), settings), count, rng)
        bases = {contrast.text.base for contrast in contrasts[:MOST_ANSWERED]}
        answered = task.take(row for row, p in enumerate(task.prompts) if p.text in bases)
        return Asked([Place(contrasts)], answered, warnings)

    task = operands.task(rule.problem)
    answered = task.take(sorted(rng.sample(range(len(task)), min(MOST_ANSWERED, len(task)))))
    if settings.tokens == "each":
        ((length, _),) = Counter(map(len, task.tokens)).most_common(1)
        task = task.take(row for row, tokens in enumerate(task.tokens) if len(tokens) == length)
    places = [
        replace(place, contrasts=_lined_up(place.contrasts, settings)[:count])
        for place in _chosen(places_of(task, rng), settings.places, min(count, LEAST_GROUPS))
    ]
    return Asked(places, answered, warnings)


def _chosen(places: list[Place], wanted: Sequence[int], fewest_pairs: int) -> list[Place]:
    """Those that were asked for, or else all with enough pairs."""
    if not places:
        raise ArithlensError(_NO_PAIRS)
    if not wanted:
        return [place for place in places if len(place.contrasts) >= fewest_pairs] or places
    if missing := set(wanted) - {place.number for place in places}:
        offered = "; ".join(f"{place.number}, the {place.name}" for place in places)
        raise ArithlensError(
            f"No two answers first differ at --place {min(missing)}. These have pairs: {offered}."
        )
    return [place for place in places if place.number in wanted]


def _from_table(settings: CircuitSettings, model: ModelSource) -> list[Contrast]:
    pairs, found = settings.table[0], list[Contrast]()
    for pair, contrast in zip(pairs, at_answers(model.tokenizer, pairs), strict=True):
        if contrast is None:
            raise ArithlensError(
                f"In {pair.place}, no one token decides between the answers {pair.answers!r:.80} "
                "after both prompts. If one answer starts the other, end both as the model would, "
                "with a full stop, say. Otherwise end both prompts alike."
            )
        if not (contrast.is_aligned or settings.only_last):
            raise ArithlensError(
                f"In {pair.place}, the base has {len(contrast.base)} tokens and the source has "
                f"{len(contrast.source)}, so they do not line up. Give them equal lengths, or use "
                "--tokens last."
            )
        if settings.tokens == "each" and found and len(contrast.base) != len(found[0].base):
            raise ArithlensError(
                f"--tokens each needs prompts of one length, but {pairs[0].place} has "
                f"{len(found[0].base)} tokens and {pair.place} has {len(contrast.base)}. Give them "
                "equal lengths, or use --tokens all."
            )
        found.append(contrast)
    return found


def _swapped(task: Task) -> Iterator[Contrast]:
    """The base has a < b, and so needs the minus. Its source is b - a."""
    for base, source, readout in zip(
        task.prompts[::2], task.prompts[1::2], task.readouts[::2], strict=True
    ):
        yield Contrast(
            as_pair(task, base, source), base.tokens, source.tokens, readout, readout.tokens
        )


def _lined_up(contrasts: Sequence[Contrast], settings: CircuitSettings) -> list[Contrast]:
    kept = [each for each in contrasts if each.is_aligned or settings.only_last]
    if not kept:
        raise ArithlensError(_NO_PAIRS)
    length = commonest_length(kept)
    return [each for each in kept if settings.tokens != "each" or len(each.base) == length]


def commonest_length(contrasts: Sequence[Contrast]) -> int:
    return Counter(len(each.base) for each in contrasts).most_common(1)[0][0]
