"""Probing a multiplication's steps at every layer and answer digit, and through training."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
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
from arithlens.probes.sweep import RANDOM_WEIGHTS
from arithlens.progress import warn
from arithlens.runs.tables import metrics_in
from arithlens.runs.writer import RunWriter
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Conditions, Metrics, under
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.products.output_link import link_to_output
from arithlens.studies.products.probes import ProductProbes
from arithlens.studies.products.prompts import ProductPrompts
from arithlens.studies.products.settings import ProductsSettings
from arithlens.studies.products.targets import choose_targets
from arithlens.studies.study import Results
from arithlens.tasks.answer_digits import as_written
from arithlens.training.checkpoints import kept_epochs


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
        sample = self.prompts.sample
        self.targets = choose_targets(
            sample.a, sample.b, self.prompts.digits, settings.methods, settings.targets
        )
        self.probes = ProductProbes(sample, self.targets, self.model.d_model)
        self.forced = self.prompts.teacher_forced()
        self.parent = source.run
        self.epochs = self._epochs() if settings.checkpoints else {}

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

    def _epochs(self) -> dict[int, str]:
        kept = kept_epochs(self.parent.path) if self.parent else {}
        if not kept:
            raise ArithlensError(
                "--checkpoints needs a --model that probe finetune --keep-checkpoints made."
            )
        # Spaced geometrically, since most changes early on.
        wanted = np.geomspace(1, len(kept), self.settings.most_checkpoints).round().astype(int)
        every = len(kept) <= self.settings.most_checkpoints
        return {epoch: str(path) for epoch, path in kept.items() if every or epoch in wanted}

    def measure(self, writer: RunWriter) -> Results:
        prompts, source = self.prompts, self.model.source
        self.model.require_room_for_random_weights()
        rows, room = prompts.task.rows(), prompts.new_tokens
        seen = observe(self.model, rows, "decoding", capture=False, max_new_tokens=room)
        answers = seen.continuations
        own, written = as_written(prompts.task, answers, prompts.written_order)
        forced, free = {}, {}
        forced["probe"], free["probe"] = self.read("the model", self.model, self.forced, own)
        untrained = self.model.with_random_weights(self.settings.seed)
        forced[RANDOM_WEIGHTS], free[RANDOM_WEIGHTS] = self.read(
            "random weights", untrained, self.forced, own
        )
        warnings = []
        if prompts.rule.operator != "×":
            warnings.append(
                f"This model was fine-tuned on {prompts.rule.text}, and is asked that. It has no "
                "use for these products, so its gains show what is decodable without multiplying."
            )
        if self.parent:
            try:
                start = self.model.with_source(
                    find_starting_model(self.parent, self.settings.trust_remote_code)
                )
                (forced["before"],) = self.read("the model before training", start, self.forced)
            except ArithlensError as error:
                lacking = "There is no comparison with the model before training."
                warnings.append(f"{lacking} {error}")
        warn(warnings)

        probes = self.probes
        metrics = list(probes.baselines())
        metrics += probes.sweep(forced, prompts.sites)
        metrics += link_to_output(prompts.sample, written, free)
        metrics += self.through_training(probes, forced[RANDOM_WEIGHTS])

        predictions = self.predictions(answers)
        scored = [place for place, row in enumerate(predictions) if row["scored"]]
        correct = [predictions[place]["outcome"] == "correct" for place in scored]
        share = proportion(correct, prompts.sample.pair[scored])
        metrics.append(share.named("answer_accuracy", series="model"))
        shared = {"model": source.name, "digits": prompts.digits, "seed": self.settings.seed}
        details = {
            "rule": prompts.rule.text,
            "sites": prompts.sites,
            "fine_tuned": self.parent is not None,
            "from_scratch": bool(self.parent and self.parent.info["from_scratch"]),
            "row_split": bool(source.trained_on and source.trained_on.held_out.kind == "row"),
            "warnings": warnings,
        }
        formulas: dict[object, Conditions] = {
            t.name: {"formula": formula(t.name, prompts.digits)} for t in self.targets
        }
        metrics = [m.where(**formulas.get(m.conditions.get("target"), {})) for m in metrics]
        return Results(under(metrics, **shared), predictions, details)

    def read(self, what: str, model: LanguageModel, *readings: list[Row]) -> list[Layers]:
        """All at once, since a prompt's true answer and the model's own share their start."""
        widest = max(len(rows[0].positions) for rows in readings)
        padded = [
            replace(row, positions=(row.positions + row.positions[-1:] * widest)[:widest])
            for rows in readings
            for row in rows
        ]
        seen = observe(model, padded, what).activations
        model.unload()
        count = len(readings[0])
        return [
            _Part(seen, slice(k * count, (k + 1) * count), len(rows[0].positions))
            for k, rows in enumerate(readings)
        ]

    def through_training(self, probes: ProductProbes, control: Layers) -> Metrics:
        """Each kept epoch's best places, and the fine-tuning run's position accuracy."""
        if not (self.parent and self.epochs):
            return
        for epoch, folder in self.epochs.items():
            source = find_model(folder, None, self.settings.trust_remote_code)
            (seen,) = self.read(f"epoch {epoch}", self.model.with_source(source), self.forced)
            series = {"checkpoint": seen, RANDOM_WEIGHTS: control}
            rows = probes.sweep(series, self.prompts.sites, best_only=True)
            yield from under(rows, epoch=epoch)
        curves = self.parent.metrics.query(
            "metric == 'position_accuracy' and stage == 'training' and decoding == 'free'"
        )
        yield from metrics_in(curves[["metric", "value", "low", "high", "n", "position", "epoch"]])

    def predictions(self, answers: list[Continuation]) -> list[Record]:
        prompts, held_out = self.prompts, self.prompts.sample.held_out
        return [
            prediction(prompts.format, problem, written.text, written.cut_off)
            | {"scored": held_out is None or bool(held_out[row])}
            for row, (problem, written) in enumerate(
                zip(prompts.task.problems, answers, strict=True)
            )
        ]
