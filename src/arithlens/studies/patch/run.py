"""Patching each layer and token of a - b, from b - a and from another pair of the same sign."""

from dataclasses import replace
from itertools import product

import numpy as np

from arithlens.causal.patching import patch, positions_that_matter
from arithlens.causal.replacements import first_change
from arithlens.causal.rounding import rounding_noise
from arithlens.datasets.formats import BOXED_FORMATS
from arithlens.datasets.subsets import MOST_PAIRS
from arithlens.datasets.subtraction import A_SMALLER
from arithlens.engine.tree import shared_length
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.runs.writer import RunWriter
from arithlens.sites import Site
from arithlens.stats.intervals import mean
from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.subtraction.study import SubtractionStudy
from arithlens.studies.patch.prompts import SAME_SIGN, SWAPPED, AlignedPrompts, aligned_prompts
from arithlens.studies.patch.settings import PatchSettings
from arithlens.studies.study import Results
from arithlens.tasks.task import Task

_NEW_TOKENS = 20
_SERIES = (SWAPPED, SAME_SIGN)


class PatchStudy(SubtractionStudy):
    settings: PatchSettings

    def __init__(self, settings: PatchSettings):
        # Many operand pairs are drawn, since only those of one shape are kept.
        super().__init__(
            settings, at_once=True, most_pairs=MOST_PAIRS, usual_formats=[BOXED_FORMATS[1]]
        )
        self.layers = self.model.choose_layers(settings.layers)
        self.by_template: dict[str, AlignedPrompts] = {}
        for form in self.asking.formats:
            asking = replace(self.asking, formats=[form])
            prompts = aligned_prompts(asking, self.subset.pairs, settings.pairs, settings.seed)
            prompts.task.require_fit(_NEW_TOKENS)
            self.by_template[form.name] = prompts
        self.add_model_warnings(has_other_forms=False)

    def plan(self) -> list[Record]:
        jobs = []
        for template, prompts in self.by_template.items():
            for series in _SERIES:
                job = prompts.task.planned(f"template {template}, {series}")
                jobs.append(job | {"tokens": self._tokens_run_again(prompts, series)})
        return jobs

    def measure(self, writer: RunWriter) -> Results:
        metrics = []
        predictions = []
        every_row = []
        for template, prompts in self.by_template.items():
            rows = prompts.task.rows(read_out=True)
            written = observe(
                self.model, rows, "unpatched", capture=False, max_new_tokens=_NEW_TOKENS
            ).continuations
            margins = [continuation.readout for continuation in written]
            predictions += prompts.task.predictions(written, margin=margins)
            for series in _SERIES:
                metrics += under(self._map(prompts, series), template=template, series=series)
            every_row += rows
        return self.results(
            metrics + rounding_noise(self.model, every_row),
            predictions,
            pairs=min(len(prompts.task) for prompts in self.by_template.values()) // 2,
            layers=self.model.layers,
            tokens={template: prompts.labels for template, prompts in self.by_template.items()},
        )

    def _sites(self, task: Task) -> list[Site]:
        """Each token of each layer, from the first in which the prompts differ."""
        prompts = task.tokens
        first = min(shared_length(prompts[0], other) for other in prompts)
        positions = range(first, len(prompts[0]))
        return [Site(layer, position) for layer, position in product(self.layers, positions)]

    def _tokens_run_again(self, prompts: AlignedPrompts, series: str) -> int:
        layers = self.model.layers
        count = 0
        for pair, site in product(prompts.pairs(series), self._sites(prompts.task)):
            length = len(pair.base.tokens)
            if positions_that_matter(site, length, first_change(pair), layers):
                count += length - site.position
        return count

    def _map(self, prompts: AlignedPrompts, series: str) -> Metrics:
        """Changes count as positive when they favour the sign that the base does not have."""
        task = prompts.task
        sites = self._sites(task)
        what = f"Patching {len(task)} prompts: {series.replace('_', ' ')}"
        patched = patch(self.model, prompts.pairs(series), sites, what)

        away = np.where(task.cases == A_SMALLER, -1, 1)
        yield mean(away * (patched.source - patched.base), task.groups).named("margin_gap")
        for site, changes in zip(sites, away * patched.effects.T, strict=True):
            cell = {"layer": site.layer, "token": site.position}
            yield mean(changes, task.groups).named("margin_change", **cell)
            yield mean(abs(changes), task.groups).named("absolute_change", **cell)
