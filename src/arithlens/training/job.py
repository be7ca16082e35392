"""Everything a fine-tune needs, worked out and checked before any weights load."""

import math
from functools import cached_property
from typing import Any

from transformers.integrations import get_available_reporting_integrations

from arithlens.datasets.diagnostics import diagnostic_set, training_set
from arithlens.datasets.digit_format import DigitFormat
from arithlens.datasets.rules import Rule
from arithlens.datasets.splits import HeldOut, hold_out, training_pairs
from arithlens.datasets.task import Task
from arithlens.engine.learning import Example
from arithlens.engine.text import require_fit
from arithlens.errors import ArithlensError
from arithlens.models.loading import LanguageModel
from arithlens.models.source import ModelSource, find_model
from arithlens.settings.training import FinetuneSettings
from arithlens.training.examples import default_spacing, make_examples
from arithlens.training.recipe import choose_recipe
from arithlens.training.scoring import Exam


class Job:
    def __init__(self, settings: FinetuneSettings, source: ModelSource | None = None):
        """A grid passes `source`, so that its model is looked up once."""
        self.settings = settings
        source = source or find_model(settings.model, settings.revision, settings.trust_remote_code)
        if source.random_seed is not None:
            source = source.with_random_weights(settings.seed)
        self.recipe = choose_recipe(settings, source)
        # Small updates to all the weights would be rounded away in bfloat16.
        full_precision = settings.dtype == "auto" and self.recipe.method == "full"
        self.model = LanguageModel(
            source, settings.device, "float32" if full_precision else settings.dtype
        )
        _require_loggers(settings.report_to)
        task = self.task = _task(settings, source)
        uses_diagnostics = settings.test_on or settings.train_on != "task"
        if uses_diagnostics and (task.rule.text, task.digits) != ("a*b", 2):
            raise ArithlensError("Partial products are defined for --rule 'a*b' --digits 2.")

        if settings.train_on == "task":
            self.train_problems = task.problems(task.train)
            self._validation = task.problems(task.held_out.validation)
        else:
            self.train_problems, self._validation = training_set(
                settings.train_on, task.train, task.held_out, *self._items
            )
        if not self.train_problems:
            raise ArithlensError("No items are left to train on. Raise --train-size.")
        self.steps = self.recipe.total_steps(len(self.train_problems))

    @property
    def _items(self) -> tuple[bool, int | None, int]:
        return self.settings.bare_digits, self.settings.diagnostic_size, self.settings.seed

    def examples(self) -> list[Example]:
        examples = make_examples(self.model.tokenizer, self.task.format, self.train_problems)
        require_fit(self.model.source.config, [example.inputs for example in examples], 0)
        return examples

    @cached_property
    def validation(self) -> Exam:
        return Exam(self.model.source, self.task, self._validation)

    @cached_property
    def tests(self) -> dict[str, Exam]:
        test = self.task.held_out.test
        sets = {"test": self.task.problems(test)}
        sets |= {
            method: diagnostic_set(method, test, *self._items) for method in self.settings.test_on
        }
        return {name: Exam(self.model.source, self.task, items) for name, items in sets.items()}

    def check(self) -> None:
        """Tokenising the held-out sets shows whether the format suits the model."""
        self.validation, self.tests  # noqa: B018

    def describe(self) -> dict[str, Any]:
        """A row of a dry run. Tokens are those of training, over all epochs."""
        examples = self.examples()
        epochs = self.steps / math.ceil(len(examples) / self.recipe.batch_size)
        tokens = sum(len(example.prompt) + len(example.answer) for example in examples)
        form, problem = self.task.format, self.train_problems[0]
        return {
            "examples": len(examples),
            "steps": self.steps,
            "tokens": round(tokens * epochs),
            "sample": form.prompt(problem) + form.answer(problem.answer),
        }


def _task(settings: FinetuneSettings, source: ModelSource) -> Task:
    """The user's choices, over those of the run given as the model, over the defaults."""
    earlier = source.task
    rule = Rule.parse(settings.rule or (earlier.rule.text if earlier else "a*b"))
    digits = settings.digits or (earlier.digits if earlier else 2)
    default = earlier.format if earlier else DigitFormat("plain", 0, default_spacing(source))
    form = DigitFormat(
        settings.format or default.name,
        rule.layout(digits).width,
        settings.spacing or default.spacing,
        settings.answer_order == "reversed" if settings.answer_order else default.reversed,
    )
    lengths = {earlier.digits, *earlier.earlier_digits} if earlier else set()
    if earlier and digits in earlier.earlier_digits:
        raise ArithlensError(
            f"{settings.model} descends from a run on {digits}-digit operands, and does not hold "
            "that split, so it could be tested on pairs it trained on. Start from that run."
        )
    if earlier and earlier.digits == digits:
        held_out = _inherited(earlier.held_out, settings)
    else:
        held_out = hold_out(digits, settings.split or "pair", settings.test_size, settings.seed)
    train = training_pairs(digits, held_out, settings.train_size, settings.seed)
    return Task(rule, digits, form, held_out, train, tuple(sorted(lengths - {digits})))


def _inherited(held_out: HeldOut, settings: FinetuneSettings) -> HeldOut:
    size = len(held_out.test)
    if settings.split not in (None, held_out.kind) or abs((settings.test_size or size) - size) > 1:
        raise ArithlensError(
            f"{settings.model} held out {size:,} test items by {held_out.kind}, and any other "
            "split would test it on pairs it trained on. Leave out --test-size, and give "
            f"--split {held_out.kind}."
        )
    return held_out


def _require_loggers(wanted: tuple[str, ...]) -> None:
    if wanted and (missing := set(wanted) - {*get_available_reporting_integrations()}):
        raise ArithlensError(
            f"--report-to {', '.join(sorted(missing))}: no such Trainer logger is installed. "
            f"Installed: {', '.join(get_available_reporting_integrations()) or 'none'}."
        )
