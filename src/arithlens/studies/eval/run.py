"""The behavioural study: how well do models add and subtract, and how do they go wrong?"""

import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product

import pandas as pd

from arithlens.answers.parsing import has_box
from arithlens.datasets.problems import pair_numbers
from arithlens.datasets.shots import Shots
from arithlens.datasets.subtraction import FORMS
from arithlens.engine.text import own_sampling
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.runs.writer import RunWriter
from arithlens.settings.amounts import require_few_prompts, require_few_tokens
from arithlens.stats.metrics import under
from arithlens.studies.common.subtraction.tasks import Subtractions, at_boundary, boundaries
from arithlens.studies.eval.scores import behaviour_metrics
from arithlens.studies.eval.settings import EvalSettings
from arithlens.studies.study import Results, Study
from arithlens.tasks.prompt import Prompt

_SHOTS = {"quick": (0, 5), "paper": (0, 3, 5, 10)}
_CHAT_TOKENS = {"quick": 64, "paper": 500}


@dataclass(frozen=True)
class _Condition:
    subset: str
    form: str
    shots: int
    boundary: str

    def __str__(self) -> str:
        return f"{self.form}, {self.subset}, {self.shots}-shot, {self.boundary}"


class _Candidate:
    """One model, and all that it is asked."""

    def __init__(self, settings: EvalSettings, name: str):
        self.name, self._seed = name, settings.seed
        model = self.model = LanguageModel.of(settings, name)
        subsets = settings.subsets or ((None,) if model.source.trained_on else ("single", "multi"))
        by_subset = [
            Subtractions(
                model.source,
                s,
                settings.pairs or 0,
                settings.templates,
                settings.chat,
                settings.seed,
            )
            for s in subsets
        ]
        self.chat = by_subset[0].chat
        samples = self.chat and not settings.greedy
        self.sampling = own_sampling(model.source.generation_config) if samples else None
        self.samples = (settings.samples or 1) if self.sampling else 1
        usual = _CHAT_TOKENS[settings.preset] if self.chat else 20
        self.new_tokens = settings.max_new_tokens or usual
        shots = settings.shots or (
            (0,) if self.chat or model.source.trained_on else _SHOTS[settings.preset]
        )
        chosen_boundaries = boundaries(
            settings.boundary,
            (
                subtractions.glimpse(FORMS[form])
                for subtractions, form in product(by_subset, settings.forms)
            ),
        )
        require_few_prompts(
            sum(each.count for each in by_subset)
            * len(shots)
            * len(settings.forms)
            * len(chosen_boundaries)
            * self.samples,
            "Lower --pairs or --samples, or give fewer subsets and shots.",
        )
        # Prompts are written when their turn comes. Until then a sample stands for them.
        self._asked: dict[_Condition, tuple[Subtractions, Shots | None]] = {}
        self.jobs: list[Record] = []
        self.warnings: list[str] = []
        main_form = next(form for form in ("a-b", "-b+a", "a+b") if form in settings.forms)
        for subtractions, count, form in product(by_subset, shots, settings.forms):
            examples = subtractions.shots(count, settings.shot_sets or 2) if count else None
            sample = subtractions.sample(FORMS[form], examples, prefill=False)
            sample.require_fit(self.new_tokens)
            for boundary in chosen_boundaries:
                condition = _Condition(subtractions.subset, form, count, boundary)
                self._asked[condition] = subtractions, examples
                some = at_boundary(sample, boundary)
                self.jobs.append(
                    some.planned(f"{name}, {condition}", subtractions.count * self.samples)
                )
            require_few_tokens(
                sum(job["tokens"] for job in self.jobs), "Lower --pairs, --shots or --samples."
            )
            self.warnings += subtractions.model_warnings(form != "a-b")
            is_first = subtractions is by_subset[0] and count == shots[0]
            if is_first and form == main_form:
                self.warnings += subtractions.boundary_warnings(sample, settings.boundary)

    def answers(self) -> Iterator[Record]:
        for place, (condition, (subtractions, examples)) in enumerate(self._asked.items(), start=1):
            literal = subtractions.task(FORMS[condition.form], shots=examples, prefill=False)
            asked = list(
                product(at_boundary(literal, condition.boundary).prompts, range(self.samples))
            )
            seen = observe(
                self.model,
                [replace(p.row(), seed=self._row_seed(p, sample)) for p, sample in asked],
                f"{self.name}, {condition} ({place} of {len(self._asked)})",
                capture=False,
                max_new_tokens=self.new_tokens + (condition.boundary == "healed"),
                sampling=self.sampling,
            )
            for (prompt, sample), written in zip(asked, seen.continuations, strict=True):
                row = prompt.prediction(written) | {"model": self.name, **asdict(condition)}
                row |= {"sample": sample, "cut_off": written.cut_off}
                yield row | ({"boxed": has_box(row["output"])} if self.chat else {})
        self.model.unload()

    def _row_seed(self, prompt: Prompt, sample: int) -> int:
        """Its own for each prompt, or all would sample from the same quantiles."""
        return zlib.crc32(f"{self._seed} {sample} {prompt.text}".encode()) if self.sampling else 0

    def details(self) -> Record:
        return {
            "chat": self.chat,
            "sampling": self.sampling and asdict(self.sampling),
            "samples": self.samples,
            "max_new_tokens": self.new_tokens,
        }


class EvalStudy(Study):
    settings: EvalSettings

    def __init__(self, settings: EvalSettings):
        self.candidates = [_Candidate(settings.with_preset(), name) for name in settings.model]
        super().__init__(settings, *(candidate.model for candidate in self.candidates))
        self.warnings += [
            doubt if doubt.startswith(each.name) else f"{each.name}: {doubt}"
            for each in self.candidates
            for doubt in each.warnings
        ]

    def plan(self) -> list[Record]:
        return [job for candidate in self.candidates for job in candidate.jobs]

    def measure(self, writer: RunWriter) -> Results:
        predictions = [row for candidate in self.candidates for row in candidate.answers()]
        answers = pd.DataFrame(predictions)
        answers["pair"] = pair_numbers(answers.itertuples())
        metrics = under(behaviour_metrics(answers), seed=self.settings.seed)
        decoding = {candidate.name: candidate.details() for candidate in self.candidates}
        return Results(metrics, predictions, {"decoding": decoding})
