"""Patching each layer and token of a - b, from b - a and from another pair of the same sign."""

import random
from collections import defaultdict
from itertools import product

import numpy as np
from einops import rearrange

from arithlens.causal.patching import patch, positions_that_matter
from arithlens.causal.replacements import Pairs
from arithlens.causal.rounding import rounding_noise
from arithlens.datasets.subtraction import A_SMALLER, MOST_PAIRS, difference
from arithlens.engine.tree import shared_length
from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.hooks.capture import observe
from arithlens.runs.writer import RunWriter
from arithlens.sites import Site
from arithlens.stats.intervals import mean
from arithlens.stats.metrics import Metrics, under
from arithlens.studies.common.subtraction.study import SubtractionStudy
from arithlens.studies.common.subtraction.tasks import at_the_sign
from arithlens.studies.patch.settings import PatchSettings
from arithlens.studies.study import Results
from arithlens.tasks.task import Task

_NEW_TOKENS = 20
_SERIES = ("swapped", "same_sign")


class PatchStudy(SubtractionStudy):
    settings: PatchSettings

    def __init__(self, settings: PatchSettings):
        super().__init__(settings, MOST_PAIRS)
        asked, self.layers = self.subtractions, self.model.choose_layers(settings.layers)
        if not (settings.templates or self.model.source.trained_on):
            asked.formats = asked.formats[1:2]
        every = at_the_sign(asked.task(difference))
        every.require_fit(_NEW_TOKENS)
        ties = at_the_sign(asked.task(difference, [(a, a) for a, _ in asked.pairs]))
        self.tasks: dict[str, Task] = {}
        self.labels: dict[str, list[str]] = {}
        for form in asked.formats:
            rows = [row for row, prompt in enumerate(every.prompts) if prompt.format is form]
            self._align(form.name, every.take(rows), ties.take(rows))
        self.warnings += asked.model_warnings()

    def _align(self, template: str, task: Task, ties: Task) -> None:
        """Keep pairs of the commonest shape, so that a token index means one thing in all.

        (a, a) is as long as (a, b) and (b, a) only if a and b take as many tokens where they stand.
        """
        trios = list(zip(task.tokens[::2], task.tokens[1::2], ties.tokens[::2], strict=True))
        shapes = defaultdict(list)
        for pair, trio in enumerate(trios):
            if len(set(map(len, trio))) == 1:
                shapes[len(trio[0])].append(pair)
        pairs = max(shapes.values(), key=len, default=[])
        if len(pairs) < 2:
            raise ArithlensError(
                f"In template {template}, fewer than two pairs have operands of one length in "
                "tokens, and patching needs prompts that line up. Use a --subset such as 10-99."
            )
        drawn = random.Random(self.settings.seed).sample(
            pairs, min(self.settings.pairs, len(pairs))
        )
        self.tasks[template] = task.take(2 * pair + order for pair in drawn for order in (0, 1))
        own, swapped, tied = rearrange(
            np.array([trios[pair] for pair in pairs]), "pair kind token -> kind pair token"
        )
        in_a, in_b = (swapped != tied).any(axis=0), (own != tied).any(axis=0)
        self.labels[template] = [
            "{a}" if a else "{b}" if b else str(self.model.tokenizer.decode([token]))
            for token, a, b in zip(own[0], in_a, in_b, strict=True)
        ]

    def plan(self) -> list[Record]:
        jobs = []
        for (template, task), series in product(self.tasks.items(), _SERIES):
            pairs, length, layers = _pairs(task, series), len(task.tokens[0]), self.model.layers
            tokens = sum(
                length - position
                for pair, site in product(range(len(pairs)), self._sites(task))
                for position in positions_that_matter(
                    site, length, pairs.first_change(pair), layers
                )
            )
            jobs.append(task.planned(f"template {template}, {series}") | {"tokens": tokens})
        return jobs

    def measure(self, writer: RunWriter) -> Results:
        metrics, predictions, every_row = [], [], []
        for template, task in self.tasks.items():
            rows = task.rows(read_out=True)
            written = observe(
                self.model, rows, "unpatched", capture=False, max_new_tokens=_NEW_TOKENS
            ).continuations
            predictions += task.predictions(written, margin=[each.readout for each in written])
            for series in _SERIES:
                metrics += under(self._map(task, series), template=template, series=series)
            every_row += rows
        return self.results(
            [*metrics, *rounding_noise(self.model, every_row)],
            predictions,
            pairs=min(map(len, self.tasks.values())) // 2,
            layers=self.model.layers,
            tokens=self.labels,
        )

    def _sites(self, task: Task) -> list[Site]:
        """Each layer of each token, from the first in which the prompts differ."""
        tokens = task.tokens
        first = min(shared_length(tokens[0], other) for other in tokens)
        return [
            Site(layer, token) for token in range(first, len(tokens[0])) for layer in self.layers
        ]

    def _map(self, task: Task, series: str) -> Metrics:
        """Changes count as positive when they favour the sign that the base does not have."""
        sites, what = self._sites(task), f"Patching {len(task)} prompts: {series.replace('_', ' ')}"
        found = patch(self.model, _pairs(task, series), sites, what)
        away = np.where(task.cases == A_SMALLER, -1, 1)
        yield mean(away * (found.source - found.base), task.groups).named("margin_gap")
        by_site = zip(sites, away * found.effects.T, strict=True)
        for site, changes in sorted(by_site, key=lambda each: each[0].layer):
            cell = {"layer": site.layer, "token": site.positions}
            yield mean(changes, task.groups).named("margin_change", **cell)
            yield mean(abs(changes), task.groups).named("absolute_change", **cell)


def _pairs(task: Task, series: str) -> Pairs:
    """Prompts come in both orders of each pair, so the next pair's prompt has the same sign."""
    tokens, rows = task.tokens, range(len(task))
    sources = [tokens[row ^ 1 if series == "swapped" else (row + 2) % len(task)] for row in rows]
    return Pairs(task.rows(read_out=True), sources)
