"""The sign study: is the sign of a - b decodable, and does the model say it?"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from arithlens.datasets.formats import BOXED_FORMATS, Format, prediction
from arithlens.datasets.problems import Problem, unordered
from arithlens.datasets.subtraction import difference, negated_first, subset_pairs
from arithlens.engine.text import require_fit
from arithlens.errors import ArithlensError
from arithlens.evaluation.signs import answer_metrics, joint_metrics
from arithlens.experiments.study import Findings, as_call, conduct
from arithlens.hooks.capture import Observation, observe
from arithlens.models.loading import LanguageModel
from arithlens.models.source import ModelSource, find_model
from arithlens.models.tokens import (
    Tokens,
    answer_tokens,
    as_chat,
    encode,
    largest_single_token_number,
)
from arithlens.probes.saved import save_probes
from arithlens.probes.sign import SignProbes
from arithlens.progress import note, stage
from arithlens.runs.run import Run
from arithlens.runs.writer import RunWriter
from arithlens.settings.sign import SignSettings


@dataclass(frozen=True)
class _Prompts:
    """One form of every problem, in every format."""

    problems: list[Problem]
    formats: list[Format]
    texts: list[str]
    tokens: list[Tokens]


class _SignStudy:
    def __init__(self, settings: SignSettings):
        self.settings = settings
        source = find_model(settings.model, settings.revision, settings.trust_remote_code)
        self.model = LanguageModel(source, settings.device, settings.dtype)
        self.chat = source.is_chat if settings.chat is None else settings.chat
        if self.chat and not source.tokenizer.chat_template:
            raise ArithlensError(f"{source.name} has no chat template. Leave out --chat.")
        self.subset, pairs, self.formats = _material(settings, source)
        self.ordered_pairs = [order for a, b in pairs for order in ((a, b), (b, a))]
        self.prompts = self.write(difference)
        require_fit(source.config, self.prompts.tokens, settings.max_new_tokens)
        self.probes = SignProbes(
            self.prompts.problems,
            source.config.get_text_config().num_hidden_layers + 1,
            kind=settings.probe,
            folds=settings.folds,
            split=settings.split,
            magnitude=settings.magnitude,
            seed=settings.seed,
        )

    def write(self, form: Callable[[int, int], Problem]) -> _Prompts:
        problems = [form(a, b) for _ in self.formats for a, b in self.ordered_pairs]
        formats = [each for each in self.formats for _ in self.ordered_pairs]
        texts = [each.prompt(problem) for each, problem in zip(formats, problems, strict=True)]
        if self.chat:
            texts = [as_chat(self.model.tokenizer, text) for text in texts]
        return _Prompts(problems, formats, texts, encode(self.model.tokenizer, texts, self.chat))

    def wants(self, control: str) -> bool:
        return control not in self.settings.skip_controls

    def work(self, writer: RunWriter) -> Findings:
        settings, probes = self.settings, self.probes
        warnings = [*self.boundary_warnings(), *self.model_warnings()]
        for warning in warnings:
            note(f"Warning: {warning}")
        seen = self.read("a - b", self.model, self.prompts, settings.max_new_tokens)
        if self.wants("transfer"):
            other = self.read("-b + a", self.model, self.write(negated_first)).activations
        self.model.unload()
        if self.wants("random_weights"):
            twin = self.model.random_twin(settings.seed)
            untrained = self.read("a - b with random weights", twin, self.prompts).activations
            twin.unload()

        fitted = probes.fit("probe", seen.activations)
        save_probes(writer.path, fitted)
        if self.wants("shuffled"):
            probes.fit_shuffled(seen.activations)
        if self.wants("operands"):
            probes.fit_operands()
        if self.wants("random_weights"):
            probes.fit("random_weights", untrained)
        if self.wants("transfer"):
            probes.fit_transfer(fitted, seen.activations, other)

        predictions = self.predictions(seen.outputs)
        answers = pd.DataFrame(predictions, columns=["case", "outcome"]).assign(pair=probes.pair)
        last_layer = {"series": "probe", "layer": len(fitted.scores) - 1}
        metrics = [
            *probes.metrics(),
            *(row | {"series": "model"} for row in answer_metrics(answers)),
            *(row | last_layer for row in joint_metrics(answers, fitted.scores[-1] > 0)),
        ]
        conditions = {
            "model": settings.model,
            "subset": self.subset,
            "split": settings.split,
            "seed": settings.seed,
        }
        details = {
            "classes": ["positive", "negative"],
            "chat": self.chat,
            "pairs": len(self.ordered_pairs) // 2,
            "warnings": warnings,
        }
        return Findings([row | conditions for row in metrics], predictions, details)

    def read(
        self, what: str, model: LanguageModel, prompts: _Prompts, new_tokens: int = 0
    ) -> Observation:
        with stage(f"Running {len(prompts.tokens):,} prompts: {what}", len(prompts.tokens)) as step:
            stop = self.formats[0].stop
            return observe(
                model, prompts.tokens, max_new_tokens=new_tokens, stop=stop, advance=step
            )

    def boundary_warnings(self) -> list[str]:
        prompts = self.prompts
        answers = [
            f.answer(p.answer) for f, p in zip(prompts.formats, prompts.problems, strict=True)
        ]
        split = answer_tokens(self.model.tokenizer, prompts.texts, answers, self.chat)
        merged = [
            p.answer < 0 for p, ids in zip(prompts.problems, split, strict=True) if ids is None
        ]
        return [
            f"This tokenizer merges the end of the prompt with the start of a {sign} answer "
            f"({count:,} prompts), so the prompt's tokens already lean the other way. The "
            "model's sign errors may partly come from tokenisation."
            for sign, count in (("negative", merged.count(True)), ("positive", merged.count(False)))
            if count
        ]

    def model_warnings(self) -> Iterator[str]:
        source = self.model.source
        if self.chat and self.settings.chat is None:
            yield "Prompts are in the chat template. If this is a base model, pass --no-chat."
        if source.random_seed is not None:
            yield f"{source.name} is untrained. Train it with probe finetune --rule a-b."
        if source.task is None:
            return
        if source.task.rule.text != "a-b":
            yield f"This model was fine-tuned on {source.task.rule.text}, not on a-b."
        if trained := len(set(source.task.train) & set(self.ordered_pairs)):
            total = len(self.ordered_pairs)
            yield f"The model was fine-tuned on {trained:,} of these {total:,} ordered pairs."

    def predictions(self, outputs: Sequence[str]) -> list[dict[str, Any]]:
        prompts, scores = self.prompts, self.probes.scores["probe"]
        return [
            prediction(prompts.formats[row], problem, output)
            | {
                "prompt": prompts.texts[row],
                "case": "a<b" if problem.answer < 0 else "a>b",
                "template": prompts.formats[row].name,
                "fold": int(self.probes.fold[row]),
                "probe_scores": [float(f"{score:.5g}") for score in scores[:, row]],
            }
            for row, (problem, output) in enumerate(zip(prompts.problems, outputs, strict=True))
        ]


def _material(
    settings: SignSettings, source: ModelSource
) -> tuple[str, list[tuple[int, int]], Sequence[Format]]:
    """The subset's name, its unordered pairs, and the formats to write them in."""
    task = source.task
    if task and settings.subset is None:
        held_out = sorted({unordered(a, b) for a, b in task.held_out.pairs if a != b})
        drawn = random.Random(settings.seed).sample(held_out, min(settings.pairs, len(held_out)))
        return "held-out", sorted(drawn), [task.format]
    subset = settings.subset or "single"
    largest = largest_single_token_number(source.tokenizer)
    pairs = subset_pairs(subset, largest, settings.seed, settings.pairs)
    return subset, pairs, [task.format] if task else BOXED_FORMATS


def run(settings: SignSettings) -> Run:
    study = _SignStudy(settings)
    return conduct(settings, study.model, study.work)


def plan(settings: SignSettings) -> list[dict[str, Any]]:
    study = _SignStudy(settings)
    jobs = {"a - b": study.prompts}
    if study.wants("transfer"):
        jobs["-b + a"] = study.write(negated_first)
    if study.wants("random_weights"):
        jobs["a - b with random weights"] = study.prompts
    return [
        {
            "job": job,
            "prompts": len(p.texts),
            "tokens": sum(map(len, p.tokens)),
            "sample": p.texts[0],
        }
        for job, p in jobs.items()
    ]


sign = as_call(SignSettings, run)
