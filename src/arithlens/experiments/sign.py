"""The sign study: is the sign of a - b decodable, and does the model say it?"""

from typing import Any

import pandas as pd

from arithlens.datasets.subtraction import difference, negated_first
from arithlens.engine.text import require_fit
from arithlens.evaluation.signs import answer_metrics, joint_metrics
from arithlens.experiments.questions import Prompt, Questions, boundaries, planned
from arithlens.experiments.reading import announced, read
from arithlens.experiments.study import Findings, as_call, conduct
from arithlens.hooks.capture import Observation
from arithlens.probes.saved import save_probes
from arithlens.probes.sign import SignProbes
from arithlens.runs.run import Run
from arithlens.runs.writer import RunWriter
from arithlens.settings.subtraction import SignSettings


class _SignStudy:
    def __init__(self, settings: SignSettings):
        self.settings = settings
        questions = self.questions = Questions.of(settings)
        self.model, self.literal = questions.model, questions.write(difference)
        self.asked = {
            b: questions.at_boundary(self.literal, b) for b in boundaries(settings.boundary)
        }
        # Probes read the prompts of the first boundary.
        self.boundary, self.prompts = next(iter(self.asked.items()))
        tokens = [prompt.tokens for prompt in self.literal]
        require_fit(self.model.source.config, tokens, settings.max_new_tokens)
        self.probes = SignProbes(
            [prompt.problem for prompt in self.prompts],
            self.model.layers,
            kind=settings.probe,
            folds=settings.folds,
            split=settings.split,
            magnitude=settings.magnitude,
            seed=settings.seed,
        )

    def controls(self) -> dict[str, list[Prompt]]:
        """The prompts of each wanted control that needs a model."""
        other = self.questions.at_boundary(self.questions.write(negated_first), self.boundary)
        prompts = {"transfer": other, "random_weights": self.prompts}
        return {name: p for name, p in prompts.items() if name not in self.settings.skip_controls}

    def work(self, writer: RunWriter) -> Findings:
        settings, questions, probes = self.settings, self.questions, self.probes
        merges = (
            questions.boundary_warnings(self.literal, settings.boundary)
            if "literal" in self.asked
            else []
        )
        warnings = announced([*merges, *questions.model_warnings()])
        if "random_weights" not in settings.skip_controls:
            self.model.require_room_for_twin()
        seen = {boundary: self.answer(boundary) for boundary in self.asked}
        controls = {}
        for name, prompts in self.controls().items():
            with self.model.or_twin(name == "random_weights", settings.seed) as model:
                controls[name] = read(_JOBS[name], model, [p.tokens for p in prompts]).activations
        self.model.unload()
        fitted = probes.fit_all(seen[self.boundary].activations, controls, settings.skip_controls)
        save_probes(writer.path, fitted)

        metrics = [row | {"boundary": self.boundary} for row in probes.metrics()]
        predictions = []
        last_layer = {"series": "probe", "layer": len(fitted.scores) - 1}
        for boundary, observation in seen.items():
            rows = self.predictions(boundary, observation.outputs)
            answers = pd.DataFrame(rows, columns=["case", "outcome"]).assign(pair=probes.pair)
            found = [row | {"series": "model"} for row in answer_metrics(answers)]
            found += [row | last_layer for row in joint_metrics(answers, fitted.scores[-1] > 0)]
            metrics += [row | {"boundary": boundary} for row in found]
            predictions += rows
        conditions = {
            "model": settings.model,
            "subset": questions.subset,
            "split": settings.split,
            "seed": settings.seed,
        }
        details = {
            "classes": ["positive", "negative"],
            "chat": questions.chat,
            "pairs": len(questions.pairs),
            "warnings": warnings,
        }
        return Findings([row | conditions for row in metrics], predictions, details)

    def answer(self, boundary: str) -> Observation:
        prompts = self.asked[boundary]
        return read(
            "a - b" + ", healed" * (boundary == "healed"),
            self.model,
            [prompt.row() for prompt in prompts],
            capture=boundary == self.boundary,
            max_new_tokens=self.settings.max_new_tokens + (boundary == "healed"),
            stop=[prompt.stop for prompt in prompts],
        )

    def predictions(self, boundary: str, outputs: list[str]) -> list[dict[str, Any]]:
        return [
            prompt.prediction(output) | {"boundary": boundary} | self.probes.held_out(row)
            for row, (prompt, output) in enumerate(zip(self.asked[boundary], outputs, strict=True))
        ]


_JOBS = {"transfer": "-b + a", "random_weights": "a - b with random weights"}


def run(settings: SignSettings) -> Run:
    study = _SignStudy(settings)
    return conduct(settings, study.work, study.model)


def plan(settings: SignSettings) -> list[dict[str, Any]]:
    study = _SignStudy(settings)
    return [
        *(planned("a - b" + ", healed" * (b == "healed"), p) for b, p in study.asked.items()),
        *(planned(_JOBS[name], prompts) for name, prompts in study.controls().items()),
    ]


sign = as_call(SignSettings, run)
