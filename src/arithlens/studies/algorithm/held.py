"""Held: can a linear probe read a step's digits, and better than from an untrained model?

A digit is *read* at a site if its probe closes most of the way from chance to 100%, and *held* if
it also clearly beats the probe on random weights. Each digit's site is chosen on validation
problems, and judged on test problems.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.probes.series import MAJORITY, PROBE, RANDOM_WEIGHTS, SHUFFLED
from arithlens.sites import Site
from arithlens.stats.intervals import paired_difference, proportion
from arithlens.stats.metrics import Estimate, Metric
from arithlens.studies.algorithm.digit_probes import DigitProbes, HitsBySite, ProbeHits
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import Problems
from arithlens.studies.algorithm.split import TEST, VALIDATION
from arithlens.studies.algorithm.verdicts import (
    ENOUGH,
    NO,
    NOT_TESTABLE,
    PARTLY,
    YES,
    Judgement,
    Verdict,
)


@dataclass(frozen=True)
class Held:
    """The probes' hits in the model, on random weights and without a model."""

    problems: Problems
    probes: DigitProbes
    model: HitsBySite
    untrained: HitsBySite
    baselines: dict[str, ProbeHits]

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
        """The digits of a step that are held at any of these sites."""
        digits = []
        for digit, probe in self.probes.of(hypothesis).items():
            if any(self._is_held(probe, site, TEST) for site in sites):
                digits.append(digit)
        return digits

    def _best_site(self, probe: int) -> Site:
        """The site at which the probe leads that on random weights by most.

        But a site where the digit is held goes before any other, and next one where it is read.
        """
        rows = self.problems.part == VALIDATION

        def merit(site: Site) -> tuple[bool, bool, float]:
            lead = self.model[site][probe, rows].mean() - self.untrained[site][probe, rows].mean()
            is_held = self._is_held(probe, site, VALIDATION)
            return is_held, self._is_read(probe, site, VALIDATION), lead

        return max(self.model, key=merit)

    def _is_read(self, probe: int, site: Site, part: int) -> bool:
        rows = self.problems.part == part
        chance = self.baselines[MAJORITY][probe, rows].mean()
        accuracy = self.model[site][probe, rows].mean()
        return accuracy - chance >= ENOUGH * (1 - chance)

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
