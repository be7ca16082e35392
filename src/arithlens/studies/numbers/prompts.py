"""The numbers, each as the first operand of a problem, and pairs of problems that differ in it."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from arithlens.datasets.formats import find_templates
from arithlens.datasets.problems import Pair, operand_range, random_pairs, unordered
from arithlens.datasets.rules import Rule
from arithlens.engine.tree import shared_length
from arithlens.errors import ArithlensError
from arithlens.models.source import ModelSource
from arithlens.models.tokens import largest_single_token_number
from arithlens.settings.amounts import require_few_tokens
from arithlens.studies.common.direct_answers import answered_at_once, why_not_direct
from arithlens.studies.numbers.settings import USUAL_TEMPLATE, NumbersSettings, numbers_in
from arithlens.tasks.task import Task

_USUAL_MOST = 1000


class Numbers:
    def __init__(self, settings: NumbersSettings, source: ModelSource):
        own, self._rng = source.trained_on, random.Random(settings.seed)
        self._largest_single = largest_single_token_number(source.tokenizer)
        self.range = numbers_in(settings.range) if settings.range else self._usual(source)
        self.why_not_direct = why_not_direct(source, settings.template)
        self._trained = set(own.train if own else ())
        self.values = np.array(self.range)
        self.rule = own.rule if own else Rule.parse("a+b")
        # The easiest sums, so that a small model can be tested too.
        self._partners = operand_range(own.digits) if own else range(1, 10)
        self._examples = list(
            islice(random_pairs(self.range, self._partners, self._rng), settings.shots)
        )
        self.chat = source.is_chat if settings.chat is None else settings.chat
        if self.chat:
            source.require_chat_template()
        (template,) = find_templates([settings.template or USUAL_TEMPLATE])
        self._write = partial(
            Task.write,
            source,
            formats=[
                own.format
                if own and not settings.template
                else answered_at_once(template, self.chat)
            ],
            examples=lambda _: [self.rule.problem(*pair) for pair in self._examples],
            chat=self.chat,
        )
        sample = self.task([(self.range[-1], self._partners[-1])])
        sample.require_fit(len(sample.answer_text(sample.prompts[0], sample.problems[0].answer)))
        require_few_tokens(sample.tokens_in(len(self.range)), "Shorten --template.")
        self.asked = self.task([(number, self._partners[0]) for number in self.range])
        ends = [tokens[::-1] for tokens in self.asked.tokens]
        after = min(shared_length(ends[0], end) for end in ends)
        self.tokens = [end[after:][::-1] for end in ends]
        """Each prompt as far as its number's last token, which is all that can bear on that."""

    def _usual(self, source: ModelSource) -> range:
        if source.trained_on:
            if not 2 <= source.trained_on.digits <= 9:
                raise ArithlensError(f"The operands of {source.name} do not suit. Give a --range.")
            return operand_range(source.trained_on.digits)[:_USUAL_MOST]
        whole_hundreds = min(_USUAL_MOST, (self._largest_single + 1) // 100 * 100)
        return range(whole_hundreds) or range(100, 1000)

    @property
    def are_split(self) -> bool:
        return self.range[-1] > self._largest_single

    def task(self, pairs: list[Pair]) -> Task:
        return self._write([self.rule.problem(*pair) for pair in pairs])

    def contrasts(self, count: int) -> list[tuple[Pair, Pair]]:
        """Bases and sources. Their numbers differ only in the last token, at one position."""
        ((length, _),) = Counter(map(len, self.tokens)).most_common(1)
        alike = defaultdict(list)
        for number, tokens in zip(self.range, self.tokens, strict=True):
            if len(tokens) == length:
                alike[tokens[:-1]].append(number)
        rivals = {number: own for own in alike.values() for number in own}
        shown = {unordered(*pair) for pair in self._examples}

        def is_new(pair: Pair) -> bool:
            return pair not in self._trained and unordered(*pair) not in shown

        found = []
        drawn = filter(is_new, random_pairs(self.range, self._partners, self._rng))
        for number, b in islice(drawn, 10 * count):
            bases = [(rival, b) for rival in rivals.get(number, [number]) if is_new((rival, b))]
            base, source = self._rng.choice(bases), (number, b)
            if self.rule(*base) != self.rule(*source):
                found.append((base, source))
        return found[:count]

    def warnings(self) -> Iterator[str]:
        if self.are_split:
            yield (
                "Numbers are several tokens here, and each is read at its last. That token alone "
                "makes peaks and gives away its own digits, so compare with random weights."
            )
        if len(set(map(len, self.tokens))) > 1:
            yield "These numbers differ in their count of tokens, which puts steps in the curves."
        if len(self.range) % 10:
            yield "The count of numbers is no multiple of 10, so the spectrum's peaks are smeared."
