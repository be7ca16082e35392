"""The minus's logit difference at every layer, beside a probe at the same token."""

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.rounding import rounding_noise
from arithlens.datasets.subtraction import A_SMALLER, CASES, difference
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.hooks.lens import logit_lens
from arithlens.probes.sweep import PROBE
from arithlens.runs.writer import RunWriter
from arithlens.stats.intervals import auroc, mean, proportion
from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.subtraction.probes import SignProbes, probe_columns
from arithlens.studies.common.subtraction.study import TASK_LABELS, SubtractionStudy
from arithlens.studies.common.subtraction.tasks import at_the_sign
from arithlens.studies.lens.settings import LensSettings
from arithlens.studies.study import Results
from arithlens.tasks.task import Task

_NEW_TOKENS = 20


class LensStudy(SubtractionStudy):
    settings: LensSettings

    def __init__(self, settings: LensSettings):
        super().__init__(settings)
        task, skipped = at_the_sign(self.subtractions.task(difference)), settings.skip_controls
        task.require_fit(_NEW_TOKENS)
        self.tasks = {"model": task} | self.control_tasks(task, skipped, at_the_sign)
        self.warnings += self.subtractions.model_warnings("transfer" in self.tasks)
        self.probes = SignProbes(
            task.problems, settings.probe, settings.folds, settings.seed, skipped
        )

    def plan(self) -> list[Record]:
        return [task.planned(name) for name, task in self.tasks.items()]

    def measure(self, writer: RunWriter) -> Results:
        own, probes = self.tasks["model"], self.probes
        seen, differences, metrics, noise = {}, {}, [], []
        for name, model in self.each_model(self.tasks, self.settings.seed):
            task, new_tokens = self.tasks[name], _NEW_TOKENS * (name == "model")
            if name == "model":
                noise = rounding_noise(model, task.rows(read_out=True))
            seen[name] = observe(model, task.rows(), TASK_LABELS[name], max_new_tokens=new_tokens)
            differences[name], top = logit_lens(model, seen[name].activations, task.readouts)
            metrics += under(_lens_metrics(task, differences[name], top), series=name)

        activations = {
            PROBE if name == "model" else name: each.activations for name, each in seen.items()
        }
        found = probes.fit(probes.sign, activations)
        metrics = [
            *found.metrics(over_shuffled=True),
            *probes.transfer(found, activations),
            *metrics,
            *noise,
        ]
        margins = [[round(value, 4) for value in row] for row in differences["model"].T.tolist()]
        predictions = own.predictions(
            seen["model"].continuations, **probe_columns(found), lens_margins=margins
        )
        return self.results(metrics, predictions)


def _lens_metrics(task: Task, differences: NDArray, top: NDArray) -> Metrics:
    """From [layer, row] logit differences and top tokens."""
    negative, pair, last = task.cases == A_SMALLER, task.groups, len(differences) - 1
    templates = np.array([prompt.format.name for prompt in task.prompts])
    for name in dict.fromkeys(templates.tolist()):
        rows = templates == name
        found = auroc(negative[rows], differences[last, rows], pair[rows])
        yield found.named("template_auroc", layer=last, template=name)
    for layer, values in enumerate(differences):
        wins = np.array([t in r.tokens for t, r in zip(top[layer], task.readouts, strict=True)])
        yield auroc(negative, values, pair).named("lens_auroc", layer=layer)
        for case in CASES:
            rows = task.cases == case
            yield mean(values[rows], pair[rows]).named("margin", layer=layer, case=case)
            yield proportion(wins[rows], pair[rows]).named("minus_wins", layer=layer, case=case)
