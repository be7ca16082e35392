"""Everything a fine-tune needs, worked out and checked before any weights load."""

from typing import Any

from transformers.integrations import get_available_reporting_integrations

from arithlens.datasets.diagnostics import diagnostic_set, training_set
from arithlens.datasets.digit_format import DigitFormat
from arithlens.datasets.rules import Rule
from arithlens.datasets.splits import HeldOut, hold_out, training_pairs
from arithlens.datasets.task import Task
from arithlens.engine.text import require_fit
from arithlens.errors import ArithlensError
from arithlens.evaluation.positions import Layout
from arithlens.models.loading import LanguageModel
from arithlens.models.source import ModelSource, find_model
from arithlens.models.tiny import is_tiny
from arithlens.models.tokens import largest_single_token_number
from arithlens.settings.training import FinetuneSettings
from arithlens.training.examples import make_examples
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
        if (settings.test_on or settings.train_on != "task") and (task.rule.text, task.digits) != (
            "a*b",
            2,
        ):
            raise ArithlensError("Partial products are defined for --rule 'a*b' --digits 2.")

        items = settings.bare_digits, settings.diagnostic_size, settings.seed
        if settings.train_on == "task":
            train, validation = task.problems(task.train), task.problems(task.held_out.validation)
        else:
            train, validation = training_set(settings.train_on, task.train, task.held_out, *items)
        if not train:
            raise ArithlensError("No items are left to train on. Raise --train-size.")
        tests = {"test": task.problems(task.held_out.test)}
        tests |= {m: diagnostic_set(m, task.held_out.test, *items) for m in settings.test_on}
        self.train_problems = train
        self.examples = make_examples(source.tokenizer, task.format, train)
        self.validation = Exam(source.tokenizer, task, validation)
        self.tests = {name: Exam(source.tokenizer, task, test) for name, test in tests.items()}
        require_fit(source.config, [example.inputs for example in self.examples], 0)
        for exam in (self.validation, *self.tests.values()):
            require_fit(
                source.config, [example.prompt for example in exam.examples], exam.new_tokens
            )

    @property
    def steps(self) -> int:
        return self.recipe.total_steps(len(self.examples))

    def describe(self) -> dict[str, Any]:
        """A row of a dry run. Tokens are those of training, over all epochs."""
        epochs = self.steps / -(-len(self.examples) // self.recipe.batch_size)
        tokens = sum(len(example.prompt) + len(example.answer) for example in self.examples)
        form, problem = self.task.format, self.train_problems[0]
        return {
            "examples": len(self.examples),
            "steps": self.steps,
            "tokens": round(tokens * epochs),
            "sample": form.prompt(problem) + form.answer(problem.answer),
        }


def _task(settings: FinetuneSettings, source: ModelSource) -> Task:
    """The user's choices, over those of the run given as the model, over the defaults."""
    earlier = source.task
    rule = Rule.parse(settings.rule or (earlier.rule.text if earlier else "a*b"))
    digits = settings.digits or (earlier.digits if earlier else 2)
    default = earlier.format if earlier else DigitFormat("plain", 0, _default_spacing(source))
    form = DigitFormat(
        settings.format or default.name,
        Layout.covering(*rule.extremes(digits)).width,
        settings.spacing or default.spacing,
        settings.answer_order == "reversed" if settings.answer_order else default.reversed,
    )
    if earlier and earlier.digits == digits:
        held_out = _inherited(earlier.held_out, settings)
    else:
        held_out = hold_out(digits, settings.split or "pair", settings.test_size, settings.seed)
    train = training_pairs(digits, held_out, settings.train_size, settings.seed)
    return Task(rule, digits, form, held_out, train)


def _inherited(held_out: HeldOut, settings: FinetuneSettings) -> HeldOut:
    size = len(held_out.test)
    if settings.split not in (None, held_out.kind) or abs((settings.test_size or size) - size) > 1:
        raise ArithlensError(
            f"{settings.model} held out {size:,} test items by {held_out.kind}, and any other split "
            "would test it on pairs it trained on. Leave out --split and --test-size."
        )
    return held_out


def _default_spacing(source: ModelSource) -> str:
    if is_tiny(source.config):
        return "none"
    return "digits" if largest_single_token_number(source.tokenizer) > 9 else "operators"


def _require_loggers(wanted: tuple[str, ...]) -> None:
    if wanted and (missing := set(wanted) - {*get_available_reporting_integrations()}):
        raise ArithlensError(
            f"--report-to {', '.join(sorted(missing))}: no such Trainer logger is installed. "
            f"Installed: {', '.join(get_available_reporting_integrations()) or 'none'}."
        )
