"""Held: can a linear probe read a step's digits, and better than from an untrained model?

Probes are fitted on the training problems. A digit is *read* at a site if its probe closes most of
the way from chance to 100%, and *held* if it also clearly beats the probe on random weights. Each
digit's site is chosen on validation problems, and judged on test problems.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.engine.recording import Recording
from arithlens.probes.baselines import mixed_digit_sizes, operand_digits
from arithlens.probes.each_site import Features, each_site
from arithlens.probes.many_classes import predict_classes
from arithlens.probes.series import MAJORITY, PROBE, RANDOM_WEIGHTS, SHUFFLED
from arithlens.sites import Site
from arithlens.stats.intervals import paired_difference, proportion
from arithlens.stats.metrics import Estimate, Metric
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import Problems
from arithlens.studies.algorithm.split import TEST, TRAIN, VALIDATION
from arithlens.studies.algorithm.verdicts import (
    ENOUGH,
    NO,
    NOT_TESTABLE,
    PARTLY,
    YES,
    Judgement,
    Verdict,
)

Hits = NDArray[np.bool_]
"""[probe, row]: one for each digit of each step, then the same with shuffled labels."""


class DigitProbes:
    def __init__(self, problems: Problems, layers: list[int], seed: int):
        self._problems = problems
        self._layers = layers
        self._seed = seed

        self._probe_of: dict[str, dict[str, int]] = {}
        labels: list[NDArray] = []
        for hypothesis in problems.hypotheses:
            if hypothesis.key in self._probe_of:
                continue
            self._probe_of[hypothesis.key] = {}
            for digit, values in hypothesis.digits.items():
                self._probe_of[hypothesis.key][digit] = len(labels)
                labels.append(values)
        order = np.random.default_rng(seed).permutation(len(problems.part))
        self._labels = np.array(labels + [values[order] for values in labels])

    def of(self, hypothesis: Hypothesis) -> dict[str, int]:
        """For each digit of a step, the number of its probe."""
        return self._probe_of[hypothesis.key]

    def shuffled(self, probe: int) -> int:
        """The number of a probe's control."""
        return probe + len(self._labels) // 2

    def at_each_site(self, recording: Recording, what: str) -> dict[Site, Hits]:
        """From the first token that varies, to the last that any answer is fed."""
        positions = range(recording.first, self._problems.lined_up.tokens.shape[1] - 1)

        def streams_at(layer: int) -> NDArray:
            """[row, position, d_model]"""
            streams = [recording.stream(Site(layer, position)) for position in positions]
            return np.stack([stream.cpu().numpy() for stream in streams], 1)

        def fit(features: Features) -> Hits:
            return self._hits(features.by_series[PROBE])

        fitted = each_site(fit, {PROBE: map(streams_at, self._layers)}, what)
        return {Site(self._layers[layer], positions[token]): hits for layer, token, hits in fitted}

    def without_a_model(self, d_model: int) -> dict[str, Hits]:
        digits = operand_digits(self._problems.task.problems)
        return {
            MAJORITY: self._hits(np.zeros((len(digits), 1))),
            "operands": self._hits(digits),
            "digit_sizes": self._hits(mixed_digit_sizes(digits, d_model, self._seed)),
        }

    def _hits(self, features: NDArray) -> Hits:
        is_training = self._problems.part == TRAIN
        return predict_classes(features, list(self._labels), is_training) == self._labels


@dataclass(frozen=True)
class Held:
    problems: Problems
    probes: DigitProbes
    model: dict[Site, Hits]
    untrained: dict[Site, Hits]
    baselines: dict[str, Hits]

    def judge(self, hypothesis: Hypothesis) -> Judgement:
        """A yes needs every digit read, and the lowest one held.

        The higher ones follow the operands' size, which random weights keep too.
        """
        probes = self.probes.of(hypothesis)
        if not probes:
            return Judgement(Verdict(NOT_TESTABLE, "it has one value in all of these problems"))

        metrics: list[Metric] = []
        read = []
        held = []
        for digit, probe in probes.items():
            site = self._best_site(probe)
            metrics += self._scores(digit, probe, site)
            if self._is_read(probe, site, TEST):
                read.append(digit)
            if self._is_held(probe, site, TEST):
                held.append(digit)

        lowest = next(iter(probes))
        if lowest in held and len(read) == len(probes):
            return Judgement(Verdict(YES), metrics)
        if held:
            return Judgement(Verdict(PARTLY, f"only its {' and '.join(held)} can be read"), metrics)
        return Judgement(Verdict(NO), metrics)

    def digits_at(self, hypothesis: Hypothesis, sites: Sequence[Site]) -> list[str]:
        """Those of a step that are held at any of these sites."""
        return [
            digit
            for digit, probe in self.probes.of(hypothesis).items()
            if any(self._is_held(probe, site, TEST) for site in sites)
        ]

    def _best_site(self, probe: int) -> Site:
        """One where the digit is held, or else read; of those, with the most lead on untrained."""
        rows = self.problems.part == VALIDATION

        def merit(site: Site) -> tuple[bool, bool, float]:
            lead = self.model[site][probe, rows].mean() - self.untrained[site][probe, rows].mean()
            is_held = self._is_held(probe, site, VALIDATION)
            return is_held, self._is_read(probe, site, VALIDATION), lead

        return max(self.model, key=merit)

    def _is_read(self, probe: int, site: Site, part: int) -> bool:
        rows = self.problems.part == part
        chance = self.baselines[MAJORITY][probe, rows].mean()
        return self.model[site][probe, rows].mean() - chance >= ENOUGH * (1 - chance)

    def _is_held(self, probe: int, site: Site, part: int) -> bool:
        if not self._is_read(probe, site, part):
            return False
        rows = self.problems.part == part
        lead = paired_difference(
            self.model[site][probe, rows],
            self.untrained[site][probe, rows],
            self.problems.task.groups[rows],
        )
        return lead.low > 0

    def _scores(self, digit: str, probe: int, best: Site) -> Iterator[Metric]:
        """A probe's accuracy at every site, and then at the best beside its controls."""
        for site, hits in self.model.items():
            where = {"layer": site.layer, "position": site.position}
            accuracy = self._accuracy(hits[probe])
            yield accuracy.named("probe_accuracy", digit=digit, series=PROBE, **where)

        at_best = {
            PROBE: self.model[best][probe],
            RANDOM_WEIGHTS: self.untrained[best][probe],
            SHUFFLED: self.model[best][self.probes.shuffled(probe)],
        }
        where = {"layer": best.layer, "position": best.position}
        for series, hits in at_best.items():
            accuracy = self._accuracy(hits)
            yield accuracy.named("best_probe_accuracy", digit=digit, series=series, **where)
        for series, hits in self.baselines.items():
            accuracy = self._accuracy(hits[probe])
            yield accuracy.named("best_probe_accuracy", digit=digit, series=series)

    def _accuracy(self, hits_by_row: NDArray[np.bool_]) -> Estimate:
        rows = self.problems.part == TEST
        return proportion(hits_by_row[rows], self.problems.task.groups[rows])
