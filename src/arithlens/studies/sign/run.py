"""Probing the sign at every layer, beside the answers that the model writes."""

from dataclasses import replace
from functools import partial

from arithlens.datasets.subtraction import difference
from arithlens.datasets.variables import Variable
from arithlens.files import Record
from arithlens.hooks.capture import Observation, observe
from arithlens.probes.each_site import Layers
from arithlens.probes.series import PROBE
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import Metric, under
from arithlens.studies.common.saved_probes import save_probes
from arithlens.studies.common.subtraction.probes import SignProbes, probe_columns
from arithlens.studies.common.subtraction.sign_token import (
    at_boundary,
    boundaries,
    merge_warnings,
    tokens_to_write,
)
from arithlens.studies.common.subtraction.study import TASK_LABELS, SubtractionStudy
from arithlens.studies.sign.scores import said_and_held
from arithlens.studies.sign.settings import SignSettings
from arithlens.studies.study import Results


class SignStudy(SubtractionStudy):
    settings: SignSettings

    def __init__(self, settings: SignSettings):
        super().__init__(settings, at_once=False)
        literal = self.asking.task(difference, self.subset.operands)
        literal.require_fit(settings.max_new_tokens)
        chosen = boundaries(settings.boundary, [literal])
        self.answered = {boundary: at_boundary(literal, boundary) for boundary in chosen}
        self.probed = chosen[0]
        """The boundary whose prompts the probes and their controls read."""
        self.controls = self.control_tasks(
            self.answered[self.probed],
            settings.skip_controls,
            partial(at_boundary, boundary=self.probed),
        )
        self.probes = SignProbes(
            literal.problems,
            settings.probe,
            settings.folds,
            settings.seed,
            settings.skip_controls,
            by_row=settings.split == "row",
        )
        if settings.boundary == "literal":
            self.warnings += merge_warnings(literal, len(literal))
        self.add_model_warnings(has_other_forms="transfer" in self.controls)

    def plan(self) -> list[Record]:
        tasks = self.answered | self.controls
        return [task.planned(TASK_LABELS[name]) for name, task in tasks.items()]

    def measure(self, writer: RunWriter) -> Results:
        settings = self.settings
        probes = self.probes
        self.require_room(self.controls)
        answers = {boundary: self._answer(boundary) for boundary in self.answered}
        activations: dict[str, Layers] = {PROBE: answers[self.probed].activations}
        for name, model in self.each_model(self.controls, settings.seed):
            rows = self.controls[name].rows()
            activations[name] = observe(model, rows, TASK_LABELS[name]).activations

        sweep = probes.fit(probes.sign, activations)
        save_probes(writer, sweep)
        cases = {"near_tie": abs(probes.answers) == 1}
        metrics = list(sweep.metrics(cases, over_shuffled=True))
        metrics += probes.transfer(sweep, activations, cases)
        if settings.magnitude:
            metrics += self._magnitude(activations)
        metrics = under(metrics, boundary=self.probed)

        predictions = []
        columns = probe_columns(sweep)
        for boundary, task in self.answered.items():
            written = answers[boundary].continuations
            lines = task.predictions(written, boundary=[boundary] * len(task), **columns)
            metrics += under(said_and_held(task, lines, sweep), boundary=boundary)
            predictions += lines
        split = {"split": settings.split}
        return self.results(metrics, predictions, split, classes=probes.sign.classes)

    def _answer(self, boundary: str) -> Observation:
        """The model's answers, and its activations if the probes read this boundary."""
        return observe(
            self.model,
            self.answered[boundary].rows(),
            TASK_LABELS[boundary],
            capture=boundary == self.probed,
            max_new_tokens=tokens_to_write(self.settings.max_new_tokens, boundary),
        )

    def _magnitude(self, activations: dict[str, Layers]) -> list[Metric]:
        """The R² of a ridge probe for |a - b|."""
        sweep = self.probes.fit(Variable("magnitude", abs(self.probes.answers)), activations)
        fits = [metric for metric in sweep.metrics() if metric.name == "r2"]
        return [replace(metric, name="magnitude_r2") for metric in fits]
