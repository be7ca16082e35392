"""From the settings to all that both models are asked."""

from dataclasses import dataclass, field, replace

from arithlens.datasets.formats import BOXED_FORMATS, PLAIN_FORMAT
from arithlens.datasets.pairs import sample_of
from arithlens.datasets.rules import Rule
from arithlens.datasets.subtraction import difference
from arithlens.models.source import ModelSource
from arithlens.studies.common.greater_than import greater_than
from arithlens.studies.common.task_settings import GREATER_THAN, SIGN, TABLE
from arithlens.studies.diff.questions import (
    NextTokenQuestions,
    Questions,
    RuleQuestions,
    SignQuestions,
    TableQuestions,
)
from arithlens.studies.diff.settings import USUAL_PAIRS, DiffSettings
from arithlens.studies.diff.variables import Probed, sign_at_its_token, steps_before_answers
from arithlens.tasks.asking import Asking, overlap_warnings
from arithlens.tasks.subset import Subset

PLAIN = "plain"
CHAT = "chat"
_USUAL_SUBSET = "10-99"
# A digit has ten classes, so its probe needs more problems than a graft does.
_LEAST_PROBED_PAIRS = 400


@dataclass(frozen=True)
class DiffTask:
    by_way: dict[str, Questions]
    """The same problems in plain prompts and, for a chat model, in its chat."""
    main_way: str = PLAIN
    """The way in which parts are grafted."""
    probed: Probed | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def main(self) -> Questions:
        return self.by_way[self.main_way]


def draw_task(settings: DiffSettings, tuned: ModelSource) -> DiffTask:
    """The tuned model's tokenizer writes the tokens of both models."""
    if settings.kind == GREATER_THAN:
        pairs = greater_than(tuned.tokenizer, settings.pairs or USUAL_PAIRS, settings.seed)
        return DiffTask({PLAIN: NextTokenQuestions(pairs)})
    if settings.kind == TABLE:
        pairs = sample_of(settings.table.pairs, settings.pairs, settings.seed)
        questions = TableQuestions(pairs, tuned)
        return DiffTask({PLAIN: questions}, warnings=overlap_warnings(tuned, questions.texts))
    return _arithmetic(settings, tuned)


def _arithmetic(settings: DiffSettings, tuned: ModelSource) -> DiffTask:
    is_sign = settings.kind == SIGN
    rule = Rule.parse("a-b" if is_sign else settings.task)
    count = settings.pairs or USUAL_PAIRS
    subset = _subset(settings, tuned, count)
    as_files_say = Asking.of(
        tuned,
        usual=[BOXED_FORMATS[0] if is_sign else PLAIN_FORMAT],
        templates=settings.template,
        chat=settings.chat,
        shots=subset.shots,
    )
    as_files_say.require_answers_at_once()
    ways = {PLAIN: replace(as_files_say, chat=False)}
    if as_files_say.chat:
        ways[CHAT] = as_files_say.at_once()
    main_way = CHAT if settings.chat else PLAIN

    by_way: dict[str, Questions] = {}
    for way, asking in ways.items():
        if is_sign:
            by_way[way] = SignQuestions(asking.task(difference, subset.operands))
        else:
            by_way[way] = RuleQuestions(asking.task(rule.problem, subset.operands))

    probed = None
    main = by_way[main_way]
    if settings.algorithm:
        more = _subset(settings, tuned, max(count, _LEAST_PROBED_PAIRS))
        task = replace(ways[main_way], shots=more.shots).task(rule.problem, more.operands)
        probed = steps_before_answers(settings.algorithm, rule, task)
    elif isinstance(main, SignQuestions):
        probed = sign_at_its_token(main.task)
    return DiffTask(
        by_way, main_way, probed, ways[main_way].warnings(rule) + subset.warnings(tuned)
    )


def _subset(settings: DiffSettings, tuned: ModelSource, count: int) -> Subset:
    name = settings.subset or (None if tuned.trained_on else _USUAL_SUBSET)
    return Subset.draw(tuned, name, count, settings.seed, settings.shots)
