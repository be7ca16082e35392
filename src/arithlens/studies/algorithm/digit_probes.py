"""Linear probes for the digits of each step, which `held.py` judges.

Each digit of each step has a probe, and a control with shuffled labels. All are fitted on the
training problems by `probes/many_classes.py`, and then predict every problem.
"""

import numpy as np
from numpy.typing import NDArray

from arithlens.engine.recording import Recording
from arithlens.probes.baselines import mixed_digit_sizes, operand_digits
from arithlens.probes.each_site import Features, each_site
from arithlens.probes.many_classes import predict_classes
from arithlens.probes.series import MAJORITY, PROBE
from arithlens.sites import Site
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.problems import Problems
from arithlens.studies.algorithm.split import TRAIN

ProbeHits = NDArray[np.bool_]
"""[probe, row]: whether it predicts the row's digit. The shuffled controls are the second half."""
HitsBySite = dict[Site, ProbeHits]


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
        shuffled_labels = [values[order] for values in labels]
        self._labels = np.array(labels + shuffled_labels)

    def of(self, hypothesis: Hypothesis) -> dict[str, int]:
        """For each digit of a step, the number of its probe."""
        return self._probe_of[hypothesis.key]

    def shuffled(self, probe: int) -> int:
        """The number of a probe's control."""
        return probe + len(self._labels) // 2

    def at_each_site(self, recording: Recording, what: str) -> HitsBySite:
        """Fit at each layer, from the first token that varies to the last but one of an answer."""
        positions = range(recording.first, self._problems.lined_up.tokens.shape[1] - 1)

        def streams_at(layer: int) -> NDArray:
            """[row, position, d_model]"""
            streams = [recording.stream(Site(layer, position)) for position in positions]
            return np.stack([stream.cpu().numpy() for stream in streams], 1)

        def fit(features: Features) -> ProbeHits:
            return self._hits(features.by_series[PROBE])

        by_site = {}
        streams = map(streams_at, self._layers)
        for layer_index, position_index, hits in each_site(fit, {PROBE: streams}, what):
            by_site[Site(self._layers[layer_index], positions[position_index])] = hits
        return by_site

    def without_a_model(self, d_model: int) -> dict[str, ProbeHits]:
        """Fit on what needs no model: nothing at all, the operands' digits, and their sizes."""
        digits = operand_digits(self._problems.task.problems)
        return {
            MAJORITY: self._hits(np.zeros((len(digits), 1))),
            "operands": self._hits(digits),
            "digit_sizes": self._hits(mixed_digit_sizes(digits, d_model, self._seed)),
        }

    def _hits(self, features: NDArray) -> ProbeHits:
        """Fit every probe on the training rows of [row, feature] `features`."""
        is_training = self._problems.part == TRAIN
        return predict_classes(features, list(self._labels), is_training) == self._labels
