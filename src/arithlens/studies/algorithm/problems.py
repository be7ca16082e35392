"""The problems that an algorithm is tested on, and the values of its steps in each."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from shlex import quote

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from arithlens.datasets.algorithms import ANSWER, PLAIN_RULES, Algorithm
from arithlens.datasets.formats import Format, find_templates
from arithlens.datasets.populations import pairs_to_check
from arithlens.datasets.problems import Pair, both_orders, operand_range, random_pairs, unordered
from arithlens.datasets.rules import Rule
from arithlens.datasets.shots import one_set
from arithlens.datasets.training_task import TrainingTask
from arithlens.engine.text import require_fit
from arithlens.errors import ArithlensError
from arithlens.models.source import ModelSource
from arithlens.settings.amounts import require_few_tokens
from arithlens.studies.algorithm.hypotheses import hypotheses_of
from arithlens.studies.algorithm.settings import AlgorithmSettings
from arithlens.studies.common.direct_answers import answered_at_once, require_direct_answers
from arithlens.tasks.lined_up import LinedUp
from arithlens.tasks.task import Task

PARTS = TRAIN, VALIDATION, TEST = range(3)
_FEWEST_PAIRS = 8


class Problems:
    def __init__(self, settings: AlgorithmSettings, source: ModelSource):
        own, self._settings, self._source = source.trained_on, settings, source
        digits = own.digits if own else settings.digits or 2
        if settings.digits not in (None, digits):
            raise ArithlensError(
                f"{source.name} was trained on {digits}-digit operands, and is tested on its own "
                "held-out pairs. Leave out --digits."
            )
        require_direct_answers(source, settings.template)
        self.digits = digits
        self.algorithms = {}
        for label, given in settings.algorithms.items():
            with self._naming(label):
                self.algorithms[label] = given.for_digits(digits)
        named = settings.rule or (own and own.rule.text)
        self.rule = (
            Rule.parse(named) if named else _nearest_rule(next(iter(self.algorithms.values())))
        )
        self.extremes = self.rule.extremes(digits)
        parts, examples = _split(settings, digits, own)
        pairs = [pair for part in parts for pair in part]
        for label, algorithm in self.algorithms.items():
            with self._naming(label):
                algorithm.check(self.rule, pairs)
        self.chat = source.is_chat if settings.chat is None else settings.chat
        if self.chat:
            source.require_chat_template()
        problems, shots = ([self.rule.problem(*pair) for pair in ps] for ps in (pairs, examples))
        write = partial(
            Task.write, source, formats=[self._format()], examples=lambda _: shots, chat=self.chat
        )
        sample = write(problems[:1])
        sample.require_fit(0)
        require_few_tokens(sample.tokens_in(len(pairs)), "Lower --pairs, or shorten --template.")
        self.lined_up = LinedUp(write(problems), self.extremes)
        require_fit(source.config, [tuple(self.lined_up.tokens[0].tolist())], 0)
        self.task, self.unaligned = self.lined_up.task, len(pairs) - len(self.lined_up.kept)
        self.part = np.repeat(PARTS, list(map(len, parts)))[self.lined_up.kept]
        if min(len(set(self.task.groups[self.part == part])) for part in PARTS) < _FEWEST_PAIRS:
            raise ArithlensError(
                f"Training, validation and test each need {_FEWEST_PAIRS} operand pairs of their "
                "own. Raise --pairs, or fine-tune on more and with a larger --test-size."
            )
        self.hypotheses = hypotheses_of(
            self.algorithms, *np.transpose(pairs)[:, self.lined_up.kept]
        )
        self.answers = self.hypotheses[0].every_value[ANSWER]

    @contextmanager
    def _naming(self, label: str) -> Iterator[None]:
        """Among several algorithms, an error says which one it is about."""
        try:
            yield
        except ArithlensError as error:
            if len(self._settings.steps) == 1:
                raise
            raise ArithlensError(f"{label}: {error}") from None

    def _format(self) -> Format:
        own, template = self._source.trained_on, self._settings.template
        if template or not own:
            return answered_at_once(find_templates([template or "plain"])[0], self.chat)
        return replace(own.format, width=self.rule.layout(own.digits).width)

    def first_known(self, step_values: NDArray) -> int:
        """The first position by which the prompt has settled a step's value."""
        tokens = self.lined_up.tokens
        values = pd.Series(step_values)
        varying = np.flatnonzero((tokens != tokens[0]).any(0))
        for count, position in enumerate(varying, start=1):
            if values.groupby([*tokens[:, varying[:count]].T]).nunique().max() == 1:
                return int(position)
        return int(varying[-1])

    def labels(self) -> list[str]:
        """For each position: its token, the operand or digit it spells, or its answer token."""
        labels, start = [], self.lined_up.start
        values = self.hypotheses[0].every_value
        inputs = [name for name in values if name not in self.hypotheses[0].algorithm.ancestors()]
        for column in self.lined_up.tokens[:, :start].T:
            spells = (name for name in inputs if _is_one_to_one(column, values[name]))
            is_fixed = (column == column[0]).all()
            labels.append(self.lined_up.text_of(int(column[0])) if is_fixed else next(spells, "…"))
        return labels + [f"answer {k + 1}" for k in range(self.lined_up.answers.shape[1])]

    def warnings(self) -> Iterator[str]:
        source, own, settings = self._source, self._source.trained_on, self._settings
        if source.random_seed is not None:
            command = f"probe finetune --rule {quote(self.rule.text)}"
            yield f"{source.name} is untrained. Train it with {command}."
        if own and own.rule != self.rule:
            yield f"This model was fine-tuned on {own.rule.text}, not on {self.rule.text}."
        if own and (settings.template or settings.shots):
            yield "This model was fine-tuned on other prompts, with no template or examples."
        if self.unaligned:
            yield f"{self.unaligned:,} prompts have another number of tokens, and are left out."


def _is_one_to_one(first: np.ndarray, second: np.ndarray) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _nearest_rule(algorithm: Algorithm) -> Rule:
    """If the algorithm computes none of these, its check then shows where it parts from one."""
    a, b = pairs_to_check(algorithm.digits)
    answers = algorithm.values(a, b)[ANSWER]
    rules = map(Rule.parse, PLAIN_RULES)
    return min(rules, key=lambda rule: abs(rule(a, b) - answers).astype(float).mean())


def _split(
    settings: AlgorithmSettings, digits: int, own: TrainingTask | None
) -> tuple[list[list[Pair]], list[Pair]]:
    """The ordered pairs of each part, and the solved examples. No two share an unordered pair."""
    rng, held_out = random.Random(settings.seed), settings.pairs // 4
    if own:
        pools = [own.train, own.held_out.validation, own.held_out.test]
    else:
        operands = operand_range(digits)
        drawn = (pair for pair in random_pairs(operands, operands, rng) if pair[0] <= pair[1])
        pairs = list(islice(drawn, settings.pairs + settings.shots))
        held_out = min(held_out, len(pairs) // 4)
        cuts = pairs[2 * held_out :], pairs[held_out : 2 * held_out], pairs[:held_out]
        pools = [list(dict.fromkeys(both_orders(cut))) for cut in cuts]
    parts, taken, examples = list[list[Pair]](), set[Pair](), list[Pair]()
    # The test first, since a run that was split by row has a pair's two orders in two parts.
    for part in reversed(PARTS):
        free = sorted({unordered(*pair) for pair in pools[part]} - taken)
        if part == TRAIN and settings.shots:
            examples, free = one_set(free, free, settings.shots, settings.seed)
        most = settings.pairs - 2 * held_out if part == TRAIN else held_out
        chosen = set(rng.sample(free, min(most, len(free))))
        parts.insert(0, [pair for pair in pools[part] if unordered(*pair) in chosen])
        taken |= chosen
    return parts, examples
