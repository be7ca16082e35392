"""Steering along the difference of the signs' means: fitted, tuned and tested apart."""

from collections.abc import Sequence
from itertools import compress, product

import numpy as np
import pandas as pd
from einops import rearrange
from numpy.typing import NDArray

from arithlens.causal.rounding import rounding_noise
from arithlens.datasets.subtraction import A_SMALLER, difference, total
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.probes.baselines import operand_digits
from arithlens.probes.directions import mean_difference, random_like
from arithlens.probes.folds import assign_folds
from arithlens.probes.linear import fit_probe, predicted_classes
from arithlens.runs.tables import records
from arithlens.runs.writer import RunWriter
from arithlens.settings.amounts import require_few_prompts
from arithlens.stats.intervals import mean
from arithlens.stats.metrics import Estimate
from arithlens.studies.common.subtraction.study import SubtractionStudy
from arithlens.studies.common.subtraction.tasks import Form, at_the_sign
from arithlens.studies.steer.scores import (
    SEARCH_DOSE,
    best_dose,
    flipping_dose,
    steering_metrics,
)
from arithlens.studies.steer.settings import SteerSettings
from arithlens.studies.steer.trials import Trial, Trials, along, bias, gate
from arithlens.studies.study import Results
from arithlens.tasks.task import Task

_WORKING = ["item", "pair", "said"]


class SteerStudy(SubtractionStudy):
    settings: SteerSettings

    def __init__(self, settings: SteerSettings):
        super().__init__(settings)
        asked, self.layers = self.subtractions, self.model.choose_layers(settings.layers)
        if len(asked.pairs) < 10:
            raise ArithlensError("Steering needs at least 10 operand pairs. Use a wider --subset.")
        trials = len(settings.doses) * (settings.random_directions + 6) + len(self.layers)
        require_few_prompts(
            len(asked.pairs) * len(asked.formats) * trials,
            "Lower --pairs or --random-directions, or give fewer doses.",
        )
        fold = assign_folds(range(len(asked.pairs)), 5, settings.seed)

        def part(form: Form, *folds: int) -> Task:
            return at_the_sign(asked.task(form, list(compress(asked.pairs, np.isin(fold, folds)))))

        self.train, self.validation = part(difference, 0, 1), part(difference, 2)
        self.test = part(difference, 3, 4)
        self.with_sums = self.test + part(total, 3, 4)
        self.trials = Trials(self.model, self.with_sums)
        (self.train + self.test).require_fit(self.trials.new_tokens)
        self.warnings += self.subtractions.model_warnings(other_forms=True)

    def plan(self) -> list[Record]:
        doses = len(self.settings.doses)
        jobs = [
            ("training pairs", self.train, 1),
            ("validation pairs", self.validation, 2 * (len(self.layers) + doses + 1)),
            ("test pairs", self.with_sums, 2 * doses + 5),
            ("random directions", self.test, (doses + 1) * self.settings.random_directions),
        ]
        return [task.planned(job, times * len(task)) for job, task, times in jobs]

    def measure(self, writer: RunWriter) -> Results:
        train = observe(self.model, self.train.tokens, "training pairs").activations
        negative = self.train.cases == A_SMALLER
        directions = np.stack([mean_difference(layer, negative) for layer in train])
        writer.save("directions", direction=directions)
        slopes = self._slopes(directions)
        layer = max(slopes, key=lambda each: slopes[each].value)

        doses = sorted((0.0, *self.settings.doses))
        trials: list[Trial] = [
            ({"series": "direction", "dose": c}, along(layer, c * directions[layer])) for c in doses
        ]
        trials += [({"series": "bias", "dose": c}, bias(c)) for c in doses]
        tuning = dict(
            iter(self.trials.run("validation pairs", self.validation, trials).groupby("series"))
        )
        chosen = {series: best_dose(rows) for series, rows in tuning.items()}
        flipping = flipping_dose(tuning["direction"])

        trials += self._gates(train.layer(-1), negative)
        answers = self.trials.run("test pairs", self.with_sums, trials, whole=True)
        random = self._random_control(layer, directions[layer], chosen["direction"] or flipping)
        metrics = [
            *(
                slope.named("margin_slope", layer=k, split="validation")
                for k, slope in slopes.items()
            ),
            *steering_metrics(answers, random, layer),
            *rounding_noise(self.model, self.validation.rows(read_out=True)),
        ]
        return self.results(
            metrics,
            records(answers.drop(columns=_WORKING)),
            layers=self.model.layers,
            layer=layer,
            chosen_doses=chosen,
            flipping_dose=flipping,
        )

    def _slopes(self, directions: NDArray) -> dict[int, Estimate]:
        """By layer, how far one standard deviation moves the readout on validation pairs."""
        layers = [layer for layer in self.layers if directions[layer].any()]
        if not layers:
            raise ArithlensError("The two signs do not differ at that --layer. Choose a later one.")
        steps = product(layers, (-SEARCH_DOSE, SEARCH_DOSE))
        trials: list[Trial] = [
            ({"layer": k, "dose": c}, along(k, c * directions[k])) for k, c in steps
        ]
        answers = self.trials.run("choosing a layer", self.validation, trials)
        down, up = rearrange(
            answers.margin.to_numpy(), "(layer way row) -> way layer row", layer=len(layers), way=2
        )
        slopes, pairs = (up - down) / (2 * SEARCH_DOSE), answers.pair[: len(self.validation)]
        return {layer: mean(values, pairs) for layer, values in zip(layers, slopes, strict=True)}

    def _gates(self, features: NDArray, negative: NDArray) -> list[Trial]:
        """The final layer's probe decides the sign; so do its control and the true label."""

        def verdict(fitted: NDArray, new: NDArray) -> NDArray[np.bool_]:
            return predicted_classes(fit_probe("logistic", fitted, negative).score(new)) == 1

        task = self.with_sums
        seen = observe(self.model, task.tokens, "for the gate").activations.layer(-1)
        operands = operand_digits((self.train + task).problems)
        verdicts = {
            "probe_gate": verdict(features, seen),
            "operands_gate": verdict(operands[: len(negative)], operands[len(negative) :]),
            "oracle_gate": np.array([problem.answer < 0 for problem in task.problems]),
        }
        return [({"series": series}, gate(signs)) for series, signs in verdicts.items()]

    def _random_control(self, layer: int, direction: NDArray, chosen: float) -> pd.DataFrame:
        """Whole answers at the chosen dose; elsewhere only as far as the sign."""
        vectors = random_like(direction, self.settings.random_directions, self.settings.seed)

        def trials(doses: Sequence[float]) -> list[Trial]:
            return [
                ({"series": "random", "dose": c, "direction": index}, along(layer, c * vector))
                for c, (index, vector) in product(doses, enumerate(vectors))
            ]

        tables = []
        if others := [c for c in self.settings.doses if c != chosen]:
            tables.append(self.trials.run("random directions", self.test, trials(others)))
        decoded = self.trials.run(
            "random directions, decoded", self.with_sums, trials([chosen]), whole=True
        )
        return pd.concat([*tables, decoded], ignore_index=True)
