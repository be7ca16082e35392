"""The minus's logit difference at every layer, beside a probe at the same token."""

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.rounding import rounding_noise
from arithlens.datasets.subtraction import A_SMALLER, CASES, difference
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.hooks.lens import logit_lens
from arithlens.probes.series import PROBE
from arithlens.runs.writer import RunWriter
from arithlens.stats.intervals import auroc, mean, proportion
from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.subtraction.probes import SignProbes, probe_columns
from arithlens.studies.common.subtraction.sign_token import at_the_sign
from arithlens.studies.common.subtraction.study import TASK_LABELS, SubtractionStudy
from arithlens.studies.lens.settings import LensSettings
from arithlens.studies.study import Results
from arithlens.tasks.task import Task

_NEW_TOKENS = 20
_MODEL = "model"


class LensStudy(SubtractionStudy):
    settings: LensSettings

    def __init__(self, settings: LensSettings):
        super().__init__(settings, at_once=True)
        self.task = at_the_sign(self.asking.task(difference, self.subset.operands))
        self.task.require_fit(_NEW_TOKENS)
        self.controls = self.control_tasks(self.task, settings.skip_controls, at_the_sign)
        self.add_model_warnings(has_other_forms="transfer" in self.controls)
        self.probes = SignProbes(
            self.task.problems,
            settings.probe,
            settings.folds,
            settings.seed,
            settings.skip_controls,
        )

    def plan(self) -> list[Record]:
        tasks = {_MODEL: self.task} | self.controls
        return [task.planned(name) for name, task in tasks.items()]

    def measure(self, writer: RunWriter) -> Results:
        task = self.task
        self.require_room(self.controls)
        noise = rounding_noise(self.model, task.rows(read_out=True))
        observed = observe(self.model, task.rows(), TASK_LABELS[_MODEL], max_new_tokens=_NEW_TOKENS)
        margins, top_tokens = logit_lens(self.model, observed.activations, task.readouts)
        lens_metrics = under(_lens_metrics(task, margins, top_tokens), series=_MODEL)

        activations = {PROBE: observed.activations}
        for name, model in self.each_model(self.controls, self.settings.seed):
            control = self.controls[name]
            activations[name] = observe(model, control.rows(), TASK_LABELS[name]).activations
            lens = logit_lens(model, activations[name], control.readouts)
            lens_metrics += under(_lens_metrics(control, *lens), series=name)

        sweep = self.probes.fit(self.probes.sign, activations)
        metrics = list(sweep.metrics(over_shuffled=True))
        metrics += self.probes.transfer(sweep, activations)
        predictions = task.predictions(
            observed.continuations, **probe_columns(sweep), lens_margins=margins.T.round(4).tolist()
        )
        return self.results(metrics + lens_metrics + noise, predictions)


def _lens_metrics(task: Task, margins: NDArray, top_tokens: NDArray) -> Metrics:
    """From [layer, row] logit differences and top tokens."""
    is_negative = task.cases == A_SMALLER
    last = len(margins) - 1
    templates = np.array([prompt.format.name for prompt in task.prompts])
    for name in dict.fromkeys(templates.tolist()):
        rows = templates == name
        area = auroc(is_negative[rows], margins[last, rows], task.groups[rows])
        yield area.named("template_auroc", layer=last, template=name)

    for layer, by_row in enumerate(margins):
        yield auroc(is_negative, by_row, task.groups).named("lens_auroc", layer=layer)
        chosen = zip(top_tokens[layer], task.readouts, strict=True)
        minus_wins = np.array([token in readout.tokens for token, readout in chosen])
        for case in CASES:
            rows = task.cases == case
            groups = task.groups[rows]
            yield mean(by_row[rows], groups).named("margin", layer=layer, case=case)
            yield proportion(minus_wins[rows], groups).named("minus_wins", layer=layer, case=case)
