"""Reading a range of numbers at every layer, in a model and in its untrained twin."""

from dataclasses import dataclass
from functools import partial

from numpy.typing import NDArray

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.hooks.activations import Activations
from arithlens.hooks.capture import observe
from arithlens.probes.each_site import Features, each_site
from arithlens.probes.folds import assign_folds
from arithlens.probes.helix import fitted, helix_terms
from arithlens.probes.projection import projected
from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.probes.spectrum import Spectrum, spectrum
from arithlens.runs.writer import RunWriter
from arithlens.stats.metrics import Metric, under
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.numbers.layout import Layout, beyond_control, spectrum_metrics
from arithlens.studies.numbers.prompts import Numbers
from arithlens.studies.numbers.settings import NumbersSettings
from arithlens.studies.numbers.use import TRUE_VECTOR, replace_operands
from arithlens.studies.study import Results

MODEL = "model"


@dataclass(frozen=True)
class _LayerFit:
    metrics: list[Metric]
    circles: dict[str, NDArray]
    """By series, the [period, number, (cos, sin)] points that the probes read."""


class NumbersStudy(ModelStudy):
    settings: NumbersSettings

    def __init__(self, settings: NumbersSettings):
        super().__init__(settings)
        self.numbers = Numbers(settings, self.model.source)
        self.warnings += self.numbers.warnings()
        values = self.numbers.values

        periods = []
        refusals = []
        for period in settings.periods:
            if 2 * period <= len(values):
                periods.append(period)
            else:
                refusals.append(
                    f"Period {period} is left out: it takes {2 * period} numbers to tell its "
                    f"cycles from a smooth curve, and the range has {len(values)}."
                )
        if not periods:
            raise ArithlensError(f"{refusals[0]} Widen --range, or give a shorter --period.")
        self.warnings += refusals

        self.layout = Layout(values, periods, assign_folds(values, settings.folds, settings.seed))
        # No block follows the last layer, so an operand changed there changes nothing.
        self.layers = self.model.choose_layers(settings.layers or range(self.model.layers - 1))

    def plan(self) -> list[Record]:
        asked = self.numbers.asked
        return [
            asked.planned("numbers"),
            asked.planned("numbers, random weights"),
            asked.planned("test of use", self.settings.pairs * (3 + 3 * len(self.layers))),
        ]

    def measure(self, writer: RunWriter) -> Results:
        numbers = self.numbers
        seed = self.settings.seed
        self.model.require_room_for_random_weights()
        activations = {MODEL: observe(self.model, numbers.tokens, "the model").activations}
        stand_ins = partial(self._stand_ins, activations[MODEL])
        use = replace_operands(self.model, numbers, self.settings.pairs, self.layers, stand_ins)
        for series, model in self.each_model([RANDOM_WEIGHTS], seed):
            activations[series] = observe(model, numbers.tokens, "random weights").activations

        metrics = use.metrics
        peaks: set[float] = set()
        for series, by_layer in _spectra(activations).items():
            for layer, at_layer in enumerate(by_layer):
                metrics += under(spectrum_metrics(at_layer), series=series, layer=layer)
                peaks.update(at_layer.periods[at_layer.is_peak])

        fits = []
        fit_layer = partial(self._fit, self.layout.moduli(peaks))
        for layer, _, fit in each_site(fit_layer, activations, "Fitting helices and probes"):
            metrics += under(fit.metrics, layer=layer)
            fits.append(fit)
        clearest = max(range(len(fits)), key=lambda layer: self._roundness(fits[layer]))

        details = {
            "layers": self.model.layers,
            "range": [numbers.range[0], numbers.range[-1]],
            "periods": self.layout.periods,
            "clearest_layer": clearest,
            "rule": numbers.rule.text,
            "chat": numbers.asking.chat,
            "not_testable": use.not_testable,
        }
        metrics = under(metrics, model=self.model.source.name, seed=seed)
        return Results(metrics, self._predictions(fits[clearest]), details)

    def _stand_ins(self, activations: Activations, layer: int) -> dict[str, NDArray]:
        layout = self.layout
        true = activations.layer(layer)
        terms = helix_terms(layout.numbers, layout.periods)
        return {
            "helix": fitted(true, terms, layout.fold),
            "pca": projected(true, terms.shape[1], layout.fold),
            TRUE_VECTOR: true,
        }

    def _fit(self, moduli: list[int], features: Features) -> _LayerFit:
        metrics = []
        circles = {}
        for series, activations in features.by_series.items():
            scores, circles[series] = self.layout.circles(activations)
            scores += self.layout.curves(activations)
            scores += self.layout.residues(activations, moduli)
            metrics += under(scores, series=series)
        return _LayerFit(metrics, circles)

    def _roundness(self, fit: _LayerFit) -> float:
        """The summed R² of the model's circles, at the periods of the helix."""
        total = 0.0
        for metric in fit.metrics:
            is_circle = metric.name == "circle_r2" and metric.conditions["series"] == MODEL
            if is_circle and metric.conditions["period"] in self.layout.periods:
                total += metric.estimate.value
        return total

    def _predictions(self, fit: _LayerFit) -> list[Record]:
        predictions = []
        for row, prompt in enumerate(self.numbers.asked.prompts):
            line: Record = {"prompt": prompt.text, "number": prompt.problem.a}
            for series, points in fit.circles.items():
                line[f"{series}_circles"] = points[:, row].round(3).ravel().tolist()
            predictions.append(line)
        return predictions


def _spectra(activations: dict[str, Activations]) -> dict[str, list[Spectrum]]:
    """By series and layer. The model's keep only the peaks that beat random weights."""
    untrained = list(map(spectrum, activations[RANDOM_WEIGHTS]))
    trained = map(spectrum, activations[MODEL])
    return {MODEL: list(map(beyond_control, trained, untrained)), RANDOM_WEIGHTS: untrained}
