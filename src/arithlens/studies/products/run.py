"""Probing a multiplication's steps at every layer and answer digit, and through training."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from numpy.typing import NDArray

from arithlens.datasets.formats import prediction
from arithlens.datasets.product_steps import formula
from arithlens.engine.rows import Row
from arithlens.engine.text import Continuation
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.hooks.activations import Activations
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.source import find_model, find_starting_model
from arithlens.probes.each_site import Layers
from arithlens.probes.series import PROBE, RANDOM_WEIGHTS
from arithlens.progress import warn
from arithlens.runs.tables import metrics_in
from arithlens.runs.writer import RunWriter
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metric, Metrics, under
from arithlens.studies.common.kept_epochs import epochs_to_follow
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.products.output_link import link_to_output
from arithlens.studies.products.probes import ProductProbes
from arithlens.studies.products.prompts import ProductPrompts
from arithlens.studies.products.settings import ProductsSettings
from arithlens.studies.products.targets import choose_targets
from arithlens.studies.study import Results
from arithlens.tasks.answer_digits import as_written


@dataclass(frozen=True)
class _Part:
    """Some rows of a capture, at their first positions."""

    whole: Activations
    rows: slice
    positions: int

    def __iter__(self) -> Iterator[NDArray]:
        return (layer[self.rows, : self.positions] for layer in self.whole)

    def __length_hint__(self) -> int:
        return self.whole.shape[1]


class ProductsStudy(ModelStudy):
    settings: ProductsSettings

    def __init__(self, settings: ProductsSettings):
        super().__init__(settings)
        source = self.model.source
        self.prompts = ProductPrompts(settings, source)
        self.warnings += self.prompts.warnings()
        sample = self.prompts.sample
        self.targets = choose_targets(
            sample.a, sample.b, self.prompts.digits, settings.methods, settings.targets
        )
        self.probes = ProductProbes(sample, self.targets, self.model.d_model)
        self.forced = self.prompts.teacher_forced()
        self.parent = source.run
        self.epochs = {}
        if settings.checkpoints:
            self.epochs = epochs_to_follow(self.parent, settings.most_checkpoints)

    def plan(self) -> list[Record]:
        first = self.prompts.task.prompts[0]
        return [
            {
                "job": target.name,
                "formula": formula(target.name, self.prompts.digits),
                "method": target.method,
                "prompts": len(target.values),
                "sample": first.text + first.format.answer(first.problem.answer),
                "value": int(target.values[0]),
            }
            for target in self.targets
        ]

    def measure(self, writer: RunWriter) -> Results:
        prompts = self.prompts
        self.model.require_room_for_random_weights()
        answers = observe(
            self.model,
            prompts.task.rows(),
            "decoding",
            capture=False,
            max_new_tokens=prompts.new_tokens,
        ).continuations
        free_rows, written = as_written(prompts.task, answers, prompts.written_order)

        # By series, the activations with the true answer fed in, and with the model's own.
        forced = {}
        free = {}
        forced[PROBE], free[PROBE] = self.read("the model", self.model, self.forced, free_rows)
        untrained = self.model.with_random_weights(self.settings.seed)
        forced[RANDOM_WEIGHTS], free[RANDOM_WEIGHTS] = self.read(
            "random weights", untrained, self.forced, free_rows
        )
        forced |= self._before_training(writer)

        metrics = list(self.probes.baselines())
        metrics += self.probes.sweep(forced, prompts.sites)
        metrics += link_to_output(prompts.sample, written, free)
        metrics += self.through_training(forced[RANDOM_WEIGHTS])
        predictions = self.predictions(answers)
        metrics.append(self._accuracy(predictions))
        metrics = under(
            self._with_formulas(metrics),
            model=self.model.source.name,
            digits=prompts.digits,
            seed=self.settings.seed,
        )
        return Results(metrics, predictions, self._details())

    def _before_training(self, writer: RunWriter) -> dict[str, Layers]:
        """The series of the model that a fine-tuning run began with, if it can still be had."""
        if not self.parent:
            return {}
        try:
            source = find_starting_model(self.parent, self.settings.trust_remote_code)
            model = self.model.with_source(source)
            (before,) = self.read("the model before training", model, self.forced)
        except ArithlensError as error:
            lacking = warn([f"There is no comparison with the model before training. {error}"])
            writer.record(warnings=[*writer.info["warnings"], *lacking])
            return {}
        return {"before": before}

    def _accuracy(self, predictions: list[Record]) -> Metric:
        scored = [number for number, row in enumerate(predictions) if row["scored"]]
        is_right = [predictions[number]["outcome"] == "correct" for number in scored]
        share = proportion(is_right, self.prompts.sample.pair[scored])
        return share.named("answer_accuracy", series="model")

    def _with_formulas(self, metrics: list[Metric]) -> Metrics:
        digits = self.prompts.digits
        formulas = {target.name: formula(target.name, digits) for target in self.targets}
        for metric in metrics:
            target = metric.conditions.get("target")
            yield metric.where(formula=formulas[str(target)]) if target in formulas else metric

    def _details(self) -> Record:
        trained_on = self.model.source.trained_on
        return {
            "rule": self.prompts.rule.text,
            "sites": self.prompts.sites,
            "fine_tuned": self.parent is not None,
            "from_scratch": bool(self.parent and self.parent.info["from_scratch"]),
            "row_split": bool(trained_on and trained_on.held_out.kind == "row"),
        }

    def read(self, what: str, model: LanguageModel, *readings: list[Row]) -> list[Layers]:
        """All at once, since a prompt's true answer and the model's own share their start."""
        widest = max(len(rows[0].positions) for rows in readings)
        padded = []
        for row in chain(*readings):
            filling = row.positions[-1:] * (widest - len(row.positions))
            padded.append(replace(row, positions=row.positions + filling))
        activations = observe(model, padded, what).activations
        model.unload()

        parts: list[Layers] = []
        for number, rows in enumerate(readings):
            span = slice(number * len(rows), (number + 1) * len(rows))
            parts.append(_Part(activations, span, len(rows[0].positions)))
        return parts

    def through_training(self, control: Layers) -> Metrics:
        """Each kept epoch's best places, and the fine-tuning run's position accuracy."""
        if not (self.parent and self.epochs):
            return
        for epoch, folder in self.epochs.items():
            source = find_model(str(folder), None, self.settings.trust_remote_code)
            (checkpoint,) = self.read(f"epoch {epoch}", self.model.with_source(source), self.forced)
            series = {"checkpoint": checkpoint, RANDOM_WEIGHTS: control}
            rows = self.probes.sweep(series, self.prompts.sites, best_only=True)
            yield from under(rows, epoch=epoch)
        curves = self.parent.metrics.query(
            "metric == 'position_accuracy' and stage == 'training' and decoding == 'free'"
        )
        yield from metrics_in(curves[["metric", "value", "low", "high", "n", "position", "epoch"]])

    def predictions(self, answers: list[Continuation]) -> list[Record]:
        prompts = self.prompts
        is_held_out = prompts.sample.held_out
        lines = []
        for row, problem in enumerate(prompts.task.problems):
            line = prediction(prompts.format, problem, answers[row].text, answers[row].cut_off)
            line["scored"] = is_held_out is None or bool(is_held_out[row])
            lines.append(line)
        return lines
