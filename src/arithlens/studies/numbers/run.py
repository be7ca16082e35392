"""Reading a range of numbers at every layer, in a model and in its untrained twin."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.hooks.activations import Activations
from arithlens.hooks.capture import observe
from arithlens.probes.each_site import Features, each_site
from arithlens.probes.folds import assign_folds
from arithlens.probes.helix import fitted, helix_terms, projected
from arithlens.probes.spectrum import spectrum
from arithlens.probes.sweep import RANDOM_WEIGHTS
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import Metric, under
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.numbers.layout import Layout, beyond_control, spectrum_metrics
from arithlens.studies.numbers.prompts import Numbers
from arithlens.studies.numbers.settings import NumbersSettings
from arithlens.studies.numbers.use import TRUE_VECTOR, replace_operands
from arithlens.studies.study import Results

MODEL = "model"


class NumbersStudy(ModelStudy):
    settings: NumbersSettings

    def __init__(self, settings: NumbersSettings):
        super().__init__(settings)
        self.numbers = Numbers(settings, self.model.source)
        values, self.warnings = self.numbers.values, list(self.numbers.warnings())
        periods = [period for period in settings.periods if 2 * period <= len(values)]
        refusals = [
            f"Period {period} is left out: it takes {2 * period} numbers to tell its cycles from a "
            f"smooth curve, and the range has {len(values)}."
            for period in settings.periods[len(periods) :]
        ]
        if not periods:
            raise ArithlensError(f"{refusals[0]} Widen --range, or give a shorter --period.")
        self.warnings += refusals
        self.layout = Layout(values, periods, assign_folds(values, settings.folds, settings.seed))
        # No block follows the last layer, so an operand changed there changes nothing.
        self.layers = self.model.choose_layers(settings.layers or range(self.model.layers - 1))

    def plan(self) -> list[Record]:
        asked, pairs = self.numbers.asked, self.settings.pairs
        return [
            asked.planned("numbers"),
            asked.planned("numbers, random weights"),
            asked.planned("test of use", pairs * (3 + 3 * len(self.layers))),
        ]

    def measure(self, writer: RunWriter) -> Results:
        seen, numbers, seed = {}, self.numbers, self.settings.seed
        for series, model in self.each_model([MODEL, RANDOM_WEIGHTS], seed):
            what = "the model" if series == MODEL else "random weights"
            seen[series] = observe(model, numbers.tokens, what).activations
            if series == MODEL:
                stand_ins = partial(self._stand_ins, seen[MODEL])
                metrics, untested = replace_operands(
                    model, numbers, self.settings.pairs, self.layers, stand_ins
                )
        peaks = set[float]()
        spectra = {series: list(map(spectrum, by_layer)) for series, by_layer in seen.items()}
        spectra[MODEL] = list(map(beyond_control, spectra[MODEL], spectra[RANDOM_WEIGHTS]))
        for series, by_layer in spectra.items():
            for layer, own in enumerate(by_layer):
                metrics += under(spectrum_metrics(own), series=series, layer=layer)
                peaks.update(own.periods[own.is_peak])
        fit, circles = partial(self._fit, self.layout.moduli(peaks)), []
        for layer, _, (found, points) in each_site(fit, seen, "Fitting helices and probes"):
            metrics += under(found, layer=layer)
            circles.append((self._roundness(found), points))
        clearest = int(np.argmax([roundness for roundness, _ in circles]))
        predictions = [
            {"prompt": prompt.text, "number": prompt.problem.a}
            | {s: own[:, row].round(3).ravel().tolist() for s, own in circles[clearest][1].items()}
            for row, prompt in enumerate(numbers.asked.prompts)
        ]
        details = {
            "layers": self.model.layers,
            "range": [numbers.range[0], numbers.range[-1]],
            "periods": self.layout.periods,
            "clearest_layer": clearest,
            "rule": numbers.rule.text,
            "chat": numbers.chat,
            "not_testable": untested,
        }
        return Results(
            under(metrics, model=self.model.source.name, seed=seed), predictions, details
        )

    def _stand_ins(self, seen: Activations, layer: int) -> dict[str, NDArray]:
        true, layout = seen.layer(layer), self.layout
        terms = helix_terms(layout.numbers, layout.periods)
        return {
            "helix": fitted(true, terms, layout.fold),
            "pca": projected(true, terms.shape[1], layout.fold),
            TRUE_VECTOR: true,
        }

    def _fit(self, moduli: list[int], at: Features) -> tuple[list[Metric], dict[str, NDArray]]:
        metrics, points = [], {}
        for series, activations in at.by_series.items():
            found, points[f"{series}_circles"] = self.layout.circles(activations)
            found += [*self.layout.curves(activations), *self.layout.residues(activations, moduli)]
            metrics += under(found, series=series)
        return metrics, points

    def _roundness(self, metrics: list[Metric]) -> float:
        return sum(
            m.estimate.value
            for m in metrics
            if (m.name, m.conditions["series"]) == ("circle_r2", MODEL)
            and m.conditions["period"] in self.layout.periods
        )
