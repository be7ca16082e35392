"""The tasks of the subtraction studies: which operand pairs a model is asked, and how."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, starmap
from shlex import quote

from arithlens.datasets.formats import BOXED_FORMATS, Format, find_templates
from arithlens.datasets.problems import Pair, Problem, both_orders, unordered
from arithlens.datasets.shots import Shots, one_set
from arithlens.datasets.subtraction import (
    MOST_PAIRS,
    NEGATIVE_ANSWERS,
    OTHER_ANSWERS,
    case_of,
    difference,
    subset_pairs,
    total,
)
from arithlens.errors import ArithlensError
from arithlens.models.source import ModelSource
from arithlens.models.tokens import largest_single_token_number
from arithlens.settings.amounts import require_few_tokens
from arithlens.studies.common.direct_answers import answered_at_once
from arithlens.tasks.task import Task

Form = Callable[[int, int], Problem]
_SAMPLE_CHARACTERS = 200_000
_MOST_SEARCHED, _FEWEST_NEW = 10_000, 5


class Subtractions:
    def __init__(
        self,
        source: ModelSource,
        subset: str | None,
        most_pairs: int,
        templates: Sequence[str],
        chat: bool | None,
        seed: int,
        shots: int = 0,
    ):
        """With `shots`, every prompt starts with one set of that many solved examples."""
        self._source, self._seed, own = source, seed, source.trained_on
        self.chat = source.is_chat if chat is None else chat
        if self.chat:
            source.require_chat_template()
        self.formats: Sequence[Format] = find_templates(templates) or (
            [own.format] if own else BOXED_FORMATS
        )
        self.subset = subset or ("held-out" if own else "single")
        self.pairs = self._draw(own.held_out.pairs if own else (), most_pairs, seed)
        if own and self.subset != "held-out":
            self.pairs = self._never_trained_on({unordered(*pair) for pair in own.train})
        self.examples: list[Pair] = []
        if shots:
            self.examples, self.pairs = one_set(self._example_pool, self.pairs, shots, seed)

    def begin_replies(self) -> None:
        """For a study that reads the token after the prompt, which must then start the answer."""
        self.formats = [answered_at_once(form, self.chat) for form in self.formats]

    @cached_property
    def _largest_single(self) -> int:
        return largest_single_token_number(self._source.tokenizer)

    def _draw(self, own: Iterable[Pair], most: int, seed: int) -> list[Pair]:
        if self.subset != "held-out":
            return subset_pairs(self.subset, self._largest_single, seed, most)
        pairs = sorted({unordered(a, b) for a, b in own if a != b})
        return sorted(random.Random(seed).sample(pairs, min(most, len(pairs))))

    def _never_trained_on(self, trained: set[Pair]) -> list[Pair]:
        """The subset's pairs, with new ones in place of any that the model has seen."""
        if trained.isdisjoint(self.pairs):
            return self.pairs
        more = self._draw((), _MOST_SEARCHED, self._seed)
        new = [pair for pair in more if pair not in trained]
        if len(new) < _FEWEST_NEW:
            raise ArithlensError(
                f"{self._source.name} was trained on all but {len(new)} pairs of --subset "
                f"{self.subset}. Leave that out, to test it on its held-out pairs."
            )
        return sorted(random.Random(self._seed).sample(new, min(len(new), len(self.pairs))))

    @cached_property
    def _example_pool(self) -> list[Pair]:
        own = self._source.trained_on
        return self._draw(own.train if own else (), MOST_PAIRS, self._seed + 1)

    def shots(self, count: int, sets: int) -> Shots:
        """Several sets of examples, for a study that needs no two prompts to start alike."""
        return Shots(self._example_pool, count, sets, self._seed)

    @property
    def count(self) -> int:
        """How many prompts a whole task has."""
        return 2 * len(self.pairs) * len(self.formats)

    def task(
        self,
        form: Form,
        pairs: Sequence[Pair] | None = None,
        shots: Shots | None = None,
        prefill: bool = True,
    ) -> Task:
        """Each pair in both orders and every format. Its size is checked on a sample first."""
        wanted, sample = pairs or self.pairs, self.sample(form, shots, prefill)
        sample.require_fit(0)
        require_few_tokens(sample.tokens_in(self.count), "Lower --pairs, or shorten --template.")
        is_whole = wanted == self.pairs and self._is_whole(sample)
        return sample if is_whole else self._write(form, wanted, shots, prefill)

    def _is_whole(self, sample: Task) -> bool:
        return [(p.a, p.b) for p in sample.problems] == both_orders(self.pairs) * len(self.formats)

    def sample(self, form: Form, shots: Shots | None = None, prefill: bool = True) -> Task:
        """Enough prompts to judge their size by: all of them, where that is quick."""
        longest = max(self.pairs, key=lambda pair: len(str(pair)))
        characters = sum(len(p.text) for p in self._write(form, [longest], shots, prefill).prompts)
        step = -(-characters * len(self.pairs) // _SAMPLE_CHARACTERS)
        pairs = self.pairs if step == 1 else [*self.pairs[step // 2 :: step], longest]
        return self._write(form, pairs, shots, prefill)

    def glimpse(self, form: Form) -> Task:
        """A few pairs from all over the range, to see how their answers are tokenised."""
        return self._write(form, self.pairs[:: max(1, len(self.pairs) // 20)], None, prefill=False)

    def _write(self, form: Form, pairs: Sequence[Pair], shots: Shots | None, prefill: bool) -> Task:
        def examples(query: Problem) -> list[Problem]:
            return list(starmap(form, shots.before(query.a, query.b) if shots else self.examples))

        problems = list(starmap(form, both_orders(pairs)))
        return Task.write(
            self._source,
            problems,
            self.formats,
            case_of=case_of,
            examples=examples,
            chat=self.chat,
            prefill=prefill,
        )

    def boundary_warnings(self, literal: Task, boundary: str) -> list[str]:
        """For a user who asked for literal prompts alone, where those merge with their answers."""
        if boundary != "literal":
            return []
        merged = [problem.answer < 0 for problem in compress(literal.problems, literal.merges())]
        about = "about " * (len(literal) != self.count)
        return [
            f"This tokenizer merges the end of the prompt with the start of a {sign} answer "
            f"({about}{count * self.count // len(literal):,} prompts), so the prompt's tokens "
            "already lean the other way. The model's sign errors may partly come from "
            "tokenisation: compare with --boundary both."
            for sign, count in (("negative", merged.count(True)), ("positive", merged.count(False)))
            if count
        ]

    def model_warnings(self, other_forms: bool = False, rule: str = "a-b") -> Iterator[str]:
        """`other_forms` is whether a + b or -b + a is asked too."""
        source = self._source
        if source.random_seed is not None:
            yield f"{source.name} is untrained. Train it with probe finetune --rule {quote(rule)}."
        if source.style:
            yield f"This model was fine-tuned on sums ({source.style.name}), in other words."
        if source.trained_on is None:
            return
        if source.trained_on.rule.text != rule:
            yield f"This model was fine-tuned on {source.trained_on.rule.text}, not on {rule}."
        elif other_forms:
            yield "This model was fine-tuned on a - b alone, so a + b and -b + a are new to it."
        if self.examples:
            yield "This model was fine-tuned without examples, so they are new to it."
        own, sample = source.trained_on.format, difference(12, 34)
        if any(each.prompt(sample) != own.prompt(sample) for each in self.formats):
            yield f"This model was fine-tuned on prompts like {own.prompt(sample)!r}, not on these."
        if any(f.prompt(total(1, 2)) == f.prompt(difference(1, 2)) for f in self.formats):
            yield "This format shows no operator, so the model cannot tell a + b from a - b."
        asked = set(both_orders(self.pairs))
        if trained := len(asked.intersection(source.trained_on.train)):
            yield f"The model was fine-tuned on {trained:,} of these {len(asked):,} ordered pairs."


def boundaries(choice: str, literal: Iterable[Task]) -> tuple[str, ...]:
    if choice == "auto":
        choice = "both" if any(any(task.merges()) for task in literal) else "literal"
    return ("literal", "healed") if choice == "both" else (choice,)


def at_boundary(literal: Task, boundary: str) -> Task:
    return literal.healed() if boundary == "healed" else literal


def at_the_sign(task: Task) -> Task:
    """Ending just before the token that decides the sign, with the minus's logit difference."""
    return task.at_fork(NEGATIVE_ANSWERS, OTHER_ANSWERS)
