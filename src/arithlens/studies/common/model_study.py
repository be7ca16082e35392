"""A study that reads one model, and its random-weights control."""

from collections.abc import Collection, Iterator, Sequence

import torch

from arithlens.engine.rows import Row
from arithlens.hooks.capture import observe
from arithlens.models.loading import LanguageModel
from arithlens.models.tokens import Tokens
from arithlens.probes.each_site import Layers, workers_within
from arithlens.probes.sweep import PROBE, RANDOM_WEIGHTS
from arithlens.settings.models import ReadingSettings
from arithlens.studies.run import Run
from arithlens.studies.study import Study


class ModelStudy(Study):
    def __init__(self, settings: ReadingSettings):
        self.model = LanguageModel.of(settings, settings.model)
        super().__init__(settings, self.model)

    def run(self) -> Run:
        room = self.model.placement.work_bytes if self.model.is_limited else None
        # Tensors that are made in the caller's inference mode could pass no gradient.
        with torch.inference_mode(False), workers_within(room):
            return super().run()

    def require_room(self, series: Collection[str]) -> None:
        if RANDOM_WEIGHTS in series:
            self.model.require_room_for_random_weights()

    def each_model(self, series: Collection[str], seed: int) -> Iterator[tuple[str, LanguageModel]]:
        """Each series with the model that it reads. None stays loaded afterwards."""
        self.require_room(series)
        yield from ((name, self.model) for name in series if name != RANDOM_WEIGHTS)
        self.model.unload()
        if RANDOM_WEIGHTS in series:
            untrained = self.model.with_random_weights(seed)
            yield RANDOM_WEIGHTS, untrained
            untrained.unload()

    def activations(
        self, prompts: Sequence[Tokens | Row], seed: int, skipped: Collection[str] = ()
    ) -> dict[str, Layers]:
        """What a sweep reads: the model's under `probe`, and those of `random_weights`."""
        series = [name for name in (PROBE, RANDOM_WEIGHTS) if name not in skipped]
        return {
            name: observe(
                model, prompts, "the model" if name == PROBE else "random weights"
            ).activations
            for name, model in self.each_model(series, seed)
        }
