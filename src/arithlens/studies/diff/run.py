"""Comparing a tuned model with its base, on the same tokens.

1. `models.py` finds the two models, and `tasks.py` what they are asked.
2. `behaviour.py` runs each as it is, which gives the gain.
3. `weights.py` measures how far each part moved. If the gain is clear, `shares.py` grafts parts.
4. `epochs.py` repeats the main figures at each kept epoch.
5. `probes.py` reads the task's variables in both models, beside random weights.
"""

import shutil
from pathlib import Path

from arithlens.causal.grafts import Grafter
from arithlens.causal.rounding import rounding_noise
from arithlens.engine.rows import Row
from arithlens.files import Record
from arithlens.hooks.activations import Activations
from arithlens.models.side_by_side import beside, unload_with_trunk
from arithlens.models.source import find_model
from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.runs.writer import RunWriter
from arithlens.sites import Part
from arithlens.stats.metrics import Metric, under
from arithlens.studies.common.kept_epochs import epochs_to_follow
from arithlens.studies.common.model_study import ModelStudy, model_for
from arithlens.studies.diff.behaviour import Behaviour
from arithlens.studies.diff.epochs import Following
from arithlens.studies.diff.models import base_and_tuned
from arithlens.studies.diff.names import BASE, TUNED
from arithlens.studies.diff.probes import TwoModelProbes
from arithlens.studies.diff.progress_file import ProgressFile
from arithlens.studies.diff.settings import SETS, DiffSettings
from arithlens.studies.diff.shares import Shares
from arithlens.studies.diff.tasks import draw_task
from arithlens.studies.diff.verdicts import is_clear
from arithlens.studies.diff.weights import weight_metrics
from arithlens.studies.study import Results

_MOST_EPOCHS = 12


class DiffStudy(ModelStudy):
    settings: DiffSettings

    def __init__(self, settings: DiffSettings):
        settings.check_inputs()
        self.base, tuned = base_and_tuned(settings, model_for(settings, settings.model))
        super().__init__(settings, tuned, self.base)
        self.task = draw_task(settings, self.base.source, tuned.source)
        self.warnings += self.task.warnings
        self.probes = TwoModelProbes(self.task.probed, settings.seed) if self.task.probed else None
        self.epochs = {}
        if settings.checkpoints:
            self.epochs = epochs_to_follow(tuned.source.run, _MOST_EPOCHS)

    def plan(self) -> list[Record]:
        return [
            {
                "job": f"{self.model.source.name} beside {self.base.source.name}, {way}",
                "prompts": len(questions.rows),
                "tokens": sum(len(row.tokens) for row in questions.rows),
                "sample": questions.texts[0],
            }
            for way, questions in self.task.by_way.items()
        ]

    def measure(self, writer: RunWriter) -> Results:
        models = {BASE: self.base, TUNED: self.model}
        rows = self.task.main.main_rows
        if self.probes:
            self.base.require_room_for_random_weights()
        grafter = Grafter(self.base, self.model)
        grafter.require_only_weights_differ(max((row.tokens for row in rows), key=len))

        behaviour = Behaviour.observe(self.task, models)
        last_tokens = [Row(row.tokens, readout=row.readouts[-1]) for row in rows]
        noise = rounding_noise(self.model, last_tokens)
        has_shares = is_clear(behaviour.gain, noise[0].estimate.value if noise else 0)
        metrics = [*behaviour.metrics(), *noise, *weight_metrics(grafter)]

        checkpoints = writer.path / "checkpoints"
        best_set: list[Part] = []
        if has_shares:
            shares, best_set = self._shares(grafter, checkpoints)
            metrics += shares
        details = self._details(grafter, has_shares, best_set)
        # Or it would keep both models in memory.
        del grafter

        following = Following(
            self.base, self.task.main, behaviour.main[BASE], best_set, self.probes
        )
        activations = {}
        if self.probes:
            for series, model in models.items():
                activations[series] = self.probes.capture(model, f"probes of the {series} model")
        self.model.unload()
        metrics += self._through_epochs(following)
        unload_with_trunk(self.base)
        if self.probes:
            activations[RANDOM_WEIGHTS] = self._untrained(self.probes, activations[BASE])
            metrics += self.probes.metrics(activations)

        shutil.rmtree(checkpoints, ignore_errors=True)
        names = {series: model.source.name for series, model in models.items()}
        metrics = under(metrics, model=names[TUNED], seed=self.settings.seed)
        return Results(metrics, behaviour.predictions(names), details)

    def _shares(self, grafter: Grafter, checkpoints: Path) -> tuple[list[Metric], list[Part]]:
        """The metrics, and the best set of parts if one was found."""
        questions = self.task.main
        memo = ProgressFile(checkpoints / "grafts.jsonl")
        shares = Shares(grafter, questions.main_rows, questions.groups[questions.is_main], memo)
        metrics = shares.of_parts_and_ranges(self.settings.skip)
        best = None if SETS in self.settings.skip else shares.best_set(self.settings.seed)
        if best is None:
            return metrics, []
        return metrics + best.metrics, best.parts

    def _through_epochs(self, following: Following) -> list[Metric]:
        metrics = []
        for epoch, folder in self.epochs.items():
            source = find_model(str(folder), None, self.settings.trust_remote_code)
            model = beside(self.base, source)
            metrics += under(following.metrics(model, f"epoch {epoch}"), epoch=epoch)
            model.unload()
        return metrics

    def _untrained(self, probes: TwoModelProbes, of_base: Activations) -> Activations:
        """A base that was never trained is its own control, and so cannot beat it by luck."""
        if self.base.source.random_seed is not None:
            return of_base
        model = self.base.with_random_weights(self.settings.seed)
        activations = probes.capture(model, "probes of random weights")
        model.unload()
        return activations

    def _details(self, grafter: Grafter, has_shares: bool, best_set: list[Part]) -> Record:
        questions = self.task.main
        return {
            "kind": self.settings.kind,
            "asked": self.task.main_way,
            "case": questions.main_case,
            "has_shares": has_shares,
            "groups": len(set(questions.groups)),
            "blocks": self.base.layers - 1,
            "tied_head": grafter.is_tied,
            "best_set": [str(part) for part in best_set],
        }
