"""Probing the sign at every layer, beside the answers that the model writes."""

from dataclasses import replace
from functools import partial
from itertools import chain

from arithlens.datasets.subtraction import difference
from arithlens.datasets.variables import Variable
from arithlens.files import Record
from arithlens.hooks.capture import Observation, observe
from arithlens.probes.sweep import PROBE, Sweep
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import Metric, under
from arithlens.studies.common.saved_probes import save_probes
from arithlens.studies.common.subtraction.probes import SignProbes, probe_columns
from arithlens.studies.common.subtraction.study import TASK_LABELS, SubtractionStudy
from arithlens.studies.common.subtraction.tasks import at_boundary, boundaries
from arithlens.studies.sign.scores import said_and_held
from arithlens.studies.sign.settings import SignSettings
from arithlens.studies.study import Results


class SignStudy(SubtractionStudy):
    settings: SignSettings

    def __init__(self, settings: SignSettings):
        super().__init__(settings)
        self.literal = self.subtractions.task(difference)
        self.literal.require_fit(settings.max_new_tokens)
        self.answered = {
            boundary: at_boundary(self.literal, boundary)
            for boundary in boundaries(settings.boundary, [self.literal])
        }
        # Probes and their controls read the prompts of the first boundary.
        (self.probed, task), skipped = next(iter(self.answered.items())), settings.skip_controls
        self.controls = self.control_tasks(
            task, skipped, partial(at_boundary, boundary=self.probed)
        )
        problems, by_row = self.literal.problems, settings.split == "row"
        self.probes = SignProbes(
            problems, settings.probe, settings.folds, settings.seed, skipped, by_row
        )
        self.warnings += self.subtractions.boundary_warnings(self.literal, settings.boundary)
        self.warnings += self.subtractions.model_warnings("transfer" in self.controls)

    def plan(self) -> list[Record]:
        tasks = self.answered | self.controls
        return [task.planned(TASK_LABELS[name]) for name, task in tasks.items()]

    def measure(self, writer: RunWriter) -> Results:
        settings, probes = self.settings, self.probes
        self.require_room(self.controls)
        answers = {boundary: self._answer(boundary) for boundary in self.answered}
        activations = {PROBE: answers[self.probed].activations}
        for name, model in self.each_model(self.controls, settings.seed):
            rows = self.controls[name].rows()
            activations[name] = observe(model, rows, TASK_LABELS[name]).activations

        found, cases = probes.fit(probes.sign, activations), {"near_tie": abs(probes.answers) == 1}
        save_probes(writer, found)
        metrics = list(found.metrics(cases, over_shuffled=True))
        metrics += probes.transfer(found, activations, cases)
        if settings.magnitude:
            magnitude = probes.fit(Variable("magnitude", abs(probes.answers)), activations)
            metrics = _with_magnitude(metrics, magnitude)
        metrics = under(metrics, boundary=self.probed)

        predictions, columns = [], probe_columns(found)
        for boundary, task in self.answered.items():
            written = answers[boundary].continuations
            lines = task.predictions(written, boundary=[boundary] * len(task), **columns)
            metrics += under(said_and_held(task, lines, found), boundary=boundary)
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
            # A healed prompt first writes its own last token again.
            max_new_tokens=self.settings.max_new_tokens + (boundary == "healed"),
        )


def _with_magnitude(metrics: list[Metric], magnitude: Sweep) -> list[Metric]:
    """Each series and layer stays together, and ends with its R² for |a - b|."""
    fits = [replace(each, name="magnitude_r2") for each in magnitude.metrics() if each.name == "r2"]
    together: dict[object, list[Metric]] = {}
    for each in (*metrics, *fits):
        together.setdefault(tuple(each.conditions.values()), []).append(each)
    return list(chain(*together.values()))
