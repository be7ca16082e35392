"""One of the models that are evaluated, and all that it is asked."""

import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product

from arithlens.answers.parsing import has_box
from arithlens.datasets.formats import BOXED_FORMATS
from arithlens.datasets.problems import both_orders
from arithlens.datasets.shots import several_sets
from arithlens.datasets.subtraction import FORMS
from arithlens.engine.text import own_sampling
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.settings.amounts import require_few_prompts, require_few_tokens
from arithlens.studies.common.model_study import model_for
from arithlens.studies.common.subtraction.doubts import subtraction_warnings
from arithlens.studies.common.subtraction.sign_token import (
    at_boundary,
    boundaries,
    merge_warnings,
    tokens_to_write,
)
from arithlens.studies.eval.settings import EvalSettings
from arithlens.tasks.asking import Asking
from arithlens.tasks.prompt import Prompt
from arithlens.tasks.subset import Subset, example_pool
from arithlens.tasks.task import Task

_SHOTS = {"quick": (0, 5), "paper": (0, 3, 5, 10)}
_CHAT_TOKENS = {"quick": 64, "paper": 500}
_BASE_TOKENS = 20
_GLIMPSED_PAIRS = 20


@dataclass(frozen=True)
class _Condition:
    subset: str
    form: str
    shots: int
    boundary: str

    def __str__(self) -> str:
        return f"{self.form}, {self.subset}, {self.shots}-shot, {self.boundary}"


class Candidate:
    """Its prompts are written when their turn comes. Until then a sample stands for them."""

    def __init__(self, settings: EvalSettings, name: str):
        """`settings` have their preset filled in."""
        self.name = name
        self.model = model_for(settings, name)
        self._settings = settings
        source = self.model.source
        asking = Asking.of(
            source, usual=BOXED_FORMATS, templates=settings.templates, chat=settings.chat
        )
        self._asking = replace(asking, prefill=False)
        self._subsets = [
            Subset.draw(source, subset, settings.pairs or 0, settings.seed)
            for subset in self._subset_names()
        ]

        self._sampling = None
        if asking.chat and not settings.greedy:
            self._sampling = own_sampling(source.generation_config)
        self._samples = (settings.samples or 1) if self._sampling else 1
        usual_tokens = _CHAT_TOKENS[settings.preset] if asking.chat else _BASE_TOKENS
        self._new_tokens = settings.max_new_tokens or usual_tokens
        self._boundaries = boundaries(settings.boundary, self._glimpses())

        self._asked: dict[_Condition, tuple[Asking, Subset]] = {}
        self.jobs: list[Record] = []
        self.warnings: list[str] = []
        self._plan()

    def answers(self) -> Iterator[Record]:
        for number, (condition, (asking, subset)) in enumerate(self._asked.items(), start=1):
            literal = asking.task(FORMS[condition.form], subset.operands)
            prompts = at_boundary(literal, condition.boundary).prompts
            asked = list(product(prompts, range(self._samples)))
            rows = [
                replace(prompt.row(), seed=self._row_seed(prompt, sample))
                for prompt, sample in asked
            ]
            observed = observe(
                self.model,
                rows,
                f"{self.name}, {condition} ({number} of {len(self._asked)})",
                capture=False,
                max_new_tokens=tokens_to_write(self._new_tokens, condition.boundary),
                sampling=self._sampling,
            )
            for (prompt, sample), written in zip(asked, observed.continuations, strict=True):
                line = prompt.prediction(written) | {"model": self.name, **asdict(condition)}
                line |= {"sample": sample, "cut_off": written.cut_off}
                if asking.chat:
                    line["boxed"] = has_box(line["output"])
                yield line
        self.model.unload()

    def details(self) -> Record:
        return {
            "chat": self._asking.chat,
            "sampling": asdict(self._sampling) if self._sampling else None,
            "samples": self._samples,
            "max_new_tokens": self._new_tokens,
        }

    def _subset_names(self) -> tuple[str | None, ...]:
        if self._settings.subsets:
            return self._settings.subsets
        return (None,) if self.model.source.trained_on else ("single", "multi")

    def _shot_counts(self) -> tuple[int, ...]:
        if self._settings.shots:
            return self._settings.shots
        if self._asking.chat or self.model.source.trained_on:
            return (0,)
        return _SHOTS[self._settings.preset]

    def _glimpses(self) -> Iterator[Task]:
        """A few pairs from all over each subset, to see how their answers are tokenised."""
        for subset, form in product(self._subsets, self._settings.forms):
            step = max(1, len(subset.pairs) // _GLIMPSED_PAIRS)
            yield self._asking.sample(FORMS[form], both_orders(subset.pairs[::step]))

    def _prompt_count(self, subset: Subset) -> int:
        return len(subset.operands) * len(self._asking.formats)

    def _plan(self) -> None:
        """Fill in the conditions, their jobs and the warnings, and refuse too much work."""
        settings = self._settings
        shot_counts = self._shot_counts()
        repeats = len(shot_counts) * len(settings.forms) * len(self._boundaries) * self._samples
        require_few_prompts(
            repeats * sum(map(self._prompt_count, self._subsets)),
            "Lower --pairs or --samples, or give fewer subsets and shots.",
        )

        # One condition is enough to warn of a tokenizer's merges.
        main_form = next(form for form in ("a-b", "-b+a", "a+b") if form in settings.forms)
        warned_of = _Condition(self._subsets[0].name, main_form, shot_counts[0], "literal")
        for subset, shots in product(self._subsets, shot_counts):
            asking = self._with_shots(subset, shots)
            count = self._prompt_count(subset)
            for form in settings.forms:
                sample = asking.sample(FORMS[form], subset.operands)
                sample.require_fit(self._new_tokens)
                self.warnings += subtraction_warnings(asking, subset, form != "a-b")
                for boundary in self._boundaries:
                    condition = _Condition(subset.name, form, shots, boundary)
                    self._asked[condition] = asking, subset
                    job = f"{self.name}, {condition}"
                    task = at_boundary(sample, boundary)
                    self.jobs.append(task.planned(job, count * self._samples))
                    if condition == warned_of and settings.boundary == "literal":
                        self.warnings += merge_warnings(sample, count)
                tokens = sum(job["tokens"] for job in self.jobs)
                require_few_tokens(tokens, "Lower --pairs, --shots or --samples.")

    def _with_shots(self, subset: Subset, count: int) -> Asking:
        """Several sets of examples, so that no one set decides the result."""
        if not count:
            return self._asking
        seed = self._settings.seed
        pool = example_pool(self.model.source, subset.name, seed)
        shots = several_sets(pool, count, self._settings.shot_sets or 2, seed)
        return replace(self._asking, shots=shots)

    def _row_seed(self, prompt: Prompt, sample: int) -> int:
        """Its own for each prompt, or all would sample from the same quantiles."""
        if not self._sampling:
            return 0
        return zlib.crc32(f"{self._settings.seed} {sample} {prompt.text}".encode())
