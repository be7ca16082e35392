"""Held: can a linear probe read a step's digits, and better than from an untrained model?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.answers.positions import digit_name
from arithlens.engine.recording import Recording
from arithlens.probes.baselines import mixed_digit_sizes, operand_digits
from arithlens.probes.each_site import each_site
from arithlens.probes.many_classes import predict_classes
from arithlens.probes.sweep import MAJORITY, PROBE, RANDOM_WEIGHTS, SHUFFLED
from arithlens.stats.intervals import paired_difference, proportion
from arithlens.stats.metrics import Metric
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import TEST, TRAIN, VALIDATION, Problems
from arithlens.studies.algorithm.search import At
from arithlens.studies.algorithm.verdicts import ENOUGH, NO, NOT_TESTABLE, PARTLY, YES, Verdict

Hits = NDArray[np.bool_]
"""[digit, row]: every step's digits, then the same with shuffled labels."""


def digits_of(values: NDArray) -> dict[str, NDArray[np.int64]]:
    """From the units up, and then the sign. Those that never vary are left out."""
    found = {
        digit_name(k): abs(values) // 10**k % 10 for k in range(len(str(abs(values).max())))
    } | {"sign": (values < 0).astype(np.int64)}
    return {name: own for name, own in found.items() if (own != own[0]).any()}


class DigitProbes:
    def __init__(self, problems: Problems, layers: list[int], seed: int):
        self.problems, self._layers, self._seed = problems, layers, seed
        self.labels = {
            (hypothesis.key, digit): values
            for hypothesis in problems.hypotheses
            for digit, values in digits_of(hypothesis.values).items()
        }
        order = np.random.default_rng(seed).permutation(len(problems.part))
        truth = list(self.labels.values())
        self._truth = np.array(truth + [own[order] for own in truth])

    def hits(self, features: NDArray) -> Hits:
        is_training = self.problems.part == TRAIN
        return predict_classes(features, list(self._truth), is_training) == self._truth

    def at_each_site(self, recording: Recording, what: str) -> dict[At, Hits]:
        """From the first token that varies, to the last that any answer is fed."""
        positions = range(recording.first, self.problems.lined_up.tokens.shape[1] - 1)
        by_layer = (
            np.stack([recording.stream(layer, p).cpu().numpy() for p in positions], 1)
            for layer in self._layers
        )
        found = each_site(lambda at: self.hits(at.by_series[PROBE]), {PROBE: by_layer}, what)
        return {(self._layers[layer], positions[index]): hits for layer, index, hits in found}

    def without_a_model(self, d_model: int) -> dict[str, Hits]:
        digits = operand_digits(self.problems.task.problems)
        return {
            MAJORITY: self.hits(np.zeros((len(digits), 1))),
            "operands": self.hits(digits),
            "digit_sizes": self.hits(mixed_digit_sizes(digits, d_model, self._seed)),
        }


@dataclass(frozen=True)
class Held:
    probes: DigitProbes
    model: dict[At, Hits]
    untrained: dict[At, Hits]
    baselines: dict[str, Hits]

    def digits_at(self, hypothesis: Hypothesis, sites: Sequence[At]) -> list[str]:
        """Those of a step that are held at any of these sites."""
        return [
            digit
            for digit, index in self._digits(hypothesis)
            if any(self._is_held(index, at, TEST) for at in sites)
        ]

    def judge(self, hypothesis: Hypothesis) -> tuple[Verdict, list[Metric]]:
        """A yes needs every digit read, and the lowest one better than on random weights.

        The higher ones follow the operands' size, which random weights keep too.
        """
        metrics = list[Metric]()
        is_read = {}
        is_held = {}
        for digit, index in self._digits(hypothesis):
            best = max(self.model, key=lambda at: self._merit(index, at))
            metrics += self._scores(index, best, digit=digit)
            is_read[digit] = self._is_read(index, best, TEST)
            is_held[digit] = self._is_held(index, best, TEST)
        if not is_held:
            return Verdict(NOT_TESTABLE, "it has one value in all of these problems"), []
        lowest = next(iter(is_held))
        if is_held[lowest] and all(is_read.values()):
            return Verdict(YES), metrics
        held = [digit for digit in is_held if is_held[digit]]
        if not held:
            return Verdict(NO), metrics
        return Verdict(PARTLY, f"only its {' and '.join(held)} can be read"), metrics

    def _digits(self, hypothesis: Hypothesis) -> Iterator[tuple[str, int]]:
        for index, (key, digit) in enumerate(self.probes.labels):
            if key == hypothesis.key:
                yield digit, index

    def _merit(self, index: int, at: At) -> tuple[bool, bool, float]:
        rows = self.probes.problems.part == VALIDATION
        lead = self.model[at][index, rows].mean() - self.untrained[at][index, rows].mean()
        return self._is_held(index, at, VALIDATION), self._is_read(index, at, VALIDATION), lead

    def _is_read(self, index: int, at: At, part: int) -> bool:
        rows = self.probes.problems.part == part
        chance = self.baselines[MAJORITY][index, rows].mean()
        return self.model[at][index, rows].mean() - chance >= ENOUGH * (1 - chance)

    def _is_held(self, index: int, at: At, part: int) -> bool:
        if not self._is_read(index, at, part):
            return False
        rows = self.probes.problems.part == part
        own, untrained = self.model[at][index, rows], self.untrained[at][index, rows]
        return paired_difference(own, untrained, self.probes.problems.task.groups[rows]).low > 0

    def _scores(self, index: int, best: At, **whose: str) -> Iterator[Metric]:
        rows = self.probes.problems.part == TEST
        groups = self.probes.problems.task.groups[rows]
        for (layer, position), hits in self.model.items():
            yield proportion(hits[index, rows], groups).named(
                "probe_accuracy", **whose, series=PROBE, layer=layer, position=position
            )
        by_series = {
            PROBE: self.model[best][index],
            RANDOM_WEIGHTS: self.untrained[best][index],
            SHUFFLED: self.model[best][index + len(self.probes.labels)],
        } | {series: hits[index] for series, hits in self.baselines.items()}
        for series, hits in by_series.items():
            where = {} if series in self.baselines else {"layer": best[0], "position": best[1]}
            yield proportion(hits[rows], groups).named(
                "best_probe_accuracy", **whose, series=series, **where
            )
