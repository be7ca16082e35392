"""Activation patching: at which layers and tokens does the sign of a - b reach the output?"""

import random
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from arithlens.datasets.formats import Format
from arithlens.datasets.problems import pair_numbers
from arithlens.datasets.subtraction import MOST_PAIRS, difference
from arithlens.engine.engine import Engine
from arithlens.engine.text import require_fit
from arithlens.engine.tree import shared_length
from arithlens.errors import ArithlensError
from arithlens.evaluation.intervals import mean
from arithlens.experiments.questions import Prompt, Questions, planned
from arithlens.experiments.reading import announced, read
from arithlens.experiments.study import Findings, as_call, conduct
from arithlens.hooks.patching import cells, patch_map
from arithlens.models.tokens import decode
from arithlens.progress import stage
from arithlens.runs.run import Run
from arithlens.runs.writer import RunWriter
from arithlens.settings.subtraction import PatchSettings


class _PatchStudy:
    def __init__(self, settings: PatchSettings):
        self.settings = settings
        questions = self.questions = Questions.of(settings, MOST_PAIRS)
        self.model, self.layers = questions.model, questions.model.choose_layers(settings.layers)
        if not (settings.templates or self.model.source.task):
            questions.formats = questions.formats[1:2]
        prompts = questions.at_fork(questions.write(difference))
        require_fit(self.model.source.config, [prompt.tokens for prompt in prompts], 20)
        self.prompts = {
            form.name: self.aligned(form, [p for p in prompts if p.format is form])
            for form in questions.formats
        }

    def aligned(self, form: Format, prompts: list[Prompt]) -> list[Prompt]:
        """Pairs of the commonest shape, so that a token index means one thing in all of them."""
        shapes = defaultdict(list)
        for one, other in zip(prompts[::2], prompts[1::2], strict=True):
            a, b = (len(self.model.tokenizer.encode(str(term))) for term in one.problem.terms)
            if a == b and len(one.tokens) == len(other.tokens):
                shapes[a, len(one.tokens)].append((one, other))
        pairs = max(shapes.values(), key=len, default=[])
        if len(pairs) < 2:
            raise ArithlensError(
                f"In template {form.name}, fewer than two pairs have operands of one length in "
                "tokens, and patching needs prompts that line up. Use a --subset such as 10-99."
            )
        count = min(self.settings.pairs, len(pairs))
        return [p for pair in random.Random(self.settings.seed).sample(pairs, count) for p in pair]

    def work(self, writer: RunWriter) -> Findings:
        settings = self.settings
        warnings = announced(self.questions.model_warnings())
        metrics: list[dict[str, Any]] = []
        predictions: list[dict[str, Any]] = []
        for name, prompts in self.prompts.items():
            rows, stops = [p.row(branches=p.branches) for p in prompts], [p.stop for p in prompts]
            seen = read("unpatched", self.model, rows, capture=False, max_new_tokens=20, stop=stops)
            predictions += [
                prompt.prediction(output) | {"margin": margin}
                for prompt, output, margin in zip(prompts, seen.outputs, seen.margins, strict=True)
            ]
            for series in ("swapped", "same_sign"):
                where = {"template": name, "series": series}
                metrics += [row | where for row in self.map(prompts, series)]
        shared = {"model": settings.model, "subset": self.questions.subset, "seed": settings.seed}
        details = {
            "chat": self.questions.chat,
            "pairs": min(map(len, self.prompts.values())) // 2,
            "layers": self.model.layers,
            "tokens": {name: self.labels(prompts) for name, prompts in self.prompts.items()},
            "warnings": warnings,
        }
        return Findings([row | shared for row in metrics], predictions, details)

    def map(self, prompts: list[Prompt], series: str) -> Iterator[dict[str, Any]]:
        """Changes count as positive when they favour the sign that the prompt does not have."""
        engine, changes, gaps = Engine.of(self.model), [], []
        with stage(f"Patching {len(prompts)} prompts: {series}", len(prompts)) as advance:
            for prompt, donor in zip(prompts, _donors(prompts, series), strict=True):
                row = prompt.row(branches=prompt.branches)
                change, own, donors = patch_map(engine, row, donor.tokens, self.layers)
                away = -1 if prompt.case == "a<b" else 1
                changes.append(away * change)
                gaps.append(away * (donors - own))
                advance(1)
        pair, table = pair_numbers(prompt.problem for prompt in prompts), np.array(changes)
        yield {"metric": "margin_gap", **mean(gaps, pair)}
        for index, layer in enumerate(self.layers):
            for token in range(_first_difference(prompts), table.shape[2]):
                values, cell = table[:, index, token], {"layer": layer, "token": token}
                yield {"metric": "margin_change", **mean(values, pair), **cell}
                yield {"metric": "absolute_change", **mean(abs(values), pair), **cell}

    def labels(self, prompts: list[Prompt]) -> list[str]:
        """Each token's text, or the operand that it belongs to where prompts differ."""
        columns = [set(column) for column in zip(*(p.tokens for p in prompts), strict=True)]
        varying = [index for index, column in enumerate(columns) if len(column) > 1]
        labels = [decode(self.model.tokenizer, [min(column)]) for column in columns]
        for rank, index in enumerate(varying):
            labels[index] = "{a}" if rank < len(varying) / 2 else "{b}"
        return labels


def _donors(prompts: list[Prompt], series: str) -> list[Prompt]:
    """Prompts come in both orders of each pair, so the next pair's prompt has the same sign."""
    places = range(len(prompts))
    return [prompts[i ^ 1 if series == "swapped" else (i + 2) % len(prompts)] for i in places]


def _first_difference(prompts: list[Prompt]) -> int:
    return min(shared_length(prompts[0].tokens, prompt.tokens) for prompt in prompts)


def run(settings: PatchSettings) -> Run:
    study = _PatchStudy(settings)
    return conduct(settings, study.work, study.model)


def plan(settings: PatchSettings) -> list[dict[str, Any]]:
    study, jobs = _PatchStudy(settings), []
    for name, prompts in study.prompts.items():
        for series in ("swapped", "same_sign"):
            tokens = sum(
                len(prompt.tokens) - token
                for prompt, donor in zip(prompts, _donors(prompts, series), strict=True)
                for _, token in cells(
                    prompt.tokens, donor.tokens, study.layers, study.model.layers - 1
                )
            )
            jobs.append(planned(f"template {name}, {series}", prompts) | {"tokens": tokens})
    return jobs


patch = as_call(PatchSettings, run)
