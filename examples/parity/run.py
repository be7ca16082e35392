"""Is the parity of a + b decodable, and does its direction make the answers odd?"""

from itertools import product

import numpy as np
from arithlens.studies.parity.settings import ParitySettings

from arithlens.causal.steering import steer
from arithlens.datasets.formats import find_templates
from arithlens.datasets.subtraction import total
from arithlens.datasets.variables import Variable
from arithlens.files import Record
from arithlens.hooks.interventions import add
from arithlens.probes.directions import mean_difference, random_like
from arithlens.probes.folds import Folds
from arithlens.probes.sweep import sweep
from arithlens.runs.writer import RunWriter
from arithlens.sites import Site
from arithlens.stats.intervals import proportion
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.study import Results
from arithlens.tasks.asking import Asking


class ParityStudy(ModelStudy):
    settings: ParitySettings

    def __init__(self, settings: ParitySettings):
        super().__init__(settings)
        operands = [(a, b) for a, b in product(range(10), repeat=2) if a + b < 10]
        asking = Asking.of(self.model.source, usual=find_templates(["1"])).at_once()
        task = asking.task(total, operands)
        self.task = task.at_fork(range(1, 10, 2), range(0, 10, 2))
        self.odd = np.array([problem.answer % 2 for problem in task.problems])

    def plan(self) -> list[Record]:
        return [self.task.planned("a + b")]

    def measure(self, writer: RunWriter) -> Results:
        task = self.task
        seed = self.settings.seed
        activations = self.activations(task.rows(), seed)
        folds = Folds.by_group(task.groups, 5, seed)
        parity = Variable("parity", self.odd, ["even", "odd"])
        controls = ["shuffled", "random_weights"]
        metrics = list(sweep(parity, activations["probe"], folds, controls, activations).metrics())

        site = Site(self.settings.layer)
        is_training = folds.of_row > 1
        features = activations["probe"].layer(site.layer)[is_training]
        direction = 8 * mean_difference(features, self.odd[is_training] == 1)
        vectors = {"direction": direction, "random": random_like(direction, 1, seed)[0]}

        test = task.take(np.flatnonzero(~is_training))
        for series, vector in vectors.items():
            (written,) = steer(self.model, test.rows(read_out=True), [add(site, vector)])
            leans_odd = [continuation.readout > 0 for continuation in written]
            metrics.append(proportion(leans_odd, test.groups).named("odd", series=series))
        return Results(metrics)
