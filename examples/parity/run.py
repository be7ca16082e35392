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
from arithlens.tasks.task import Task


class ParityStudy(ModelStudy):
    settings: ParitySettings

    def __init__(self, settings: ParitySettings):
        super().__init__(settings)
        sums = [total(a, b) for a, b in product(range(10), repeat=2) if a + b < 10]
        task = Task.write(self.model.source, sums, find_templates(["1"]))
        self.task = task.at_fork(range(1, 10, 2), range(0, 10, 2))
        self.odd = np.array([problem.answer % 2 for problem in sums])

    def plan(self) -> list[Record]:
        return [self.task.planned("a + b")]

    def measure(self, writer: RunWriter) -> Results:
        task, site, seed = self.task, Site(self.settings.layer), self.settings.seed
        parity = Variable("parity", self.odd, ["even", "odd"])
        seen, folds = self.activations(task.rows(), seed), Folds.by_group(task.groups, 5, seed)
        found = sweep(parity, seen["probe"], folds, ["shuffled", "random_weights"], seen)

        train = folds.of_row > 1
        direction = 8 * mean_difference(
            seen["probe"].layer(site.layer)[train], self.odd[train] == 1
        )
        vectors = {"direction": direction, "random": random_like(direction, 1, seed)[0]}
        test = task.take(np.flatnonzero(~train))
        written = steer(
            self.model, test.rows(read_out=True), [add(site, v) for v in vectors.values()]
        )
        shares = [
            proportion([each.readout > 0 for each in rows], test.groups).named("odd", series=name)
            for name, rows in zip(vectors, written, strict=True)
        ]
        return Results([*found.metrics(), *shares])
