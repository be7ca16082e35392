"""Erasing each step from the stream, beside a random subspace. `needed.py` judges the harm.

The eraser removes all that a linear probe could read of the step's digits at one site (LEACE;
Belrose et al., 2023). It is fitted on training problems, its site is chosen on validation problems,
and it is scored on test problems. Only problems that the model answers rightly count.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arithlens.engine.recording import Recording
from arithlens.engine.tree import Indices
from arithlens.probes.erasure import Eraser, Erasers
from arithlens.progress import tracked
from arithlens.sites import Site
from arithlens.stats.intervals import paired_difference, proportion
from arithlens.stats.metrics import Estimate, Metric, under
from arithlens.studies.algorithm.problems import Problems
from arithlens.studies.algorithm.scope import Scope
from arithlens.studies.algorithm.split import TEST, TRAIN, VALIDATION
from arithlens.tasks.lined_up import ABSENT

_MOST_VALIDATION_ROWS = 200


@dataclass(frozen=True)
class Erased:
    """One step's most harmful erasure, on test problems."""

    damage: Estimate
    """The accuracy that it costs, beyond what the random subspace does."""
    metrics: list[Metric]


@dataclass(frozen=True)
class _Erasure:
    site: Site
    eraser: Eraser
    control: Eraser
    """That of a random subspace of the same rank."""
    damage: float
    """On validation problems, beyond the control's."""


class Erasures:
    def __init__(
        self, problems: Problems, recording: Recording, scope: Scope, is_right: NDArray[np.bool_]
    ):
        self._problems = problems
        self._recording = recording
        self._scope = scope
        validation = np.flatnonzero(is_right & (problems.part == VALIDATION))
        self._validation = validation[:_MOST_VALIDATION_ROWS]
        self._test = np.flatnonzero(is_right & (problems.part == TEST))

    def erase_each_step(self) -> dict[str, Erased]:
        """By the key of each step that varies."""
        return {key: self._tested(erasure) for key, erasure in self._most_harmful().items()}

    def _most_harmful(self) -> dict[str, _Erasure]:
        """Try every site at which a step is known, and keep the one with the most damage."""
        problems = self._problems
        is_training = problems.part == TRAIN
        one_hot_digits = {}
        first_known = {}
        for hypothesis in problems.hypotheses:
            first_known[hypothesis.key] = problems.first_known(hypothesis.values)
            one_hot = [np.eye(10)[digit[is_training]] for digit in hypothesis.digits.values()]
            if one_hot:
                one_hot_digits[hypothesis.key] = np.hstack(one_hot)

        worst: dict[str, _Erasure] = {}
        for site in tracked(self._sites(min(first_known.values())), "Erasing each step"):
            stream = self._recording.stream(site)
            erasers = Erasers(stream.cpu().numpy()[is_training])
            for key, concept in one_hot_digits.items():
                if site.position < first_known[key]:
                    continue
                erasure = self._try(site, erasers, concept)
                if key not in worst or erasure.damage > worst[key].damage:
                    worst[key] = erasure
        return worst

    def _sites(self, first_known: int) -> list[Site]:
        sites = []
        for layer in self._scope.layers:
            for position in self._scope.positions(layer, first_known, self._problems.lined_up):
                sites.append(Site(layer, position))
        return sites

    def _try(self, site: Site, erasers: Erasers, concept: NDArray) -> _Erasure:
        """`concept` is [training row, 10 × digit]: the step's digits, each one-hot."""
        eraser = erasers.of(concept)
        control = erasers.at_random(eraser.rank, self._scope.schedule.seed)
        after_eraser = self._still_right(self._validation, site, eraser)
        after_control = self._still_right(self._validation, site, control)
        return _Erasure(site, eraser, control, after_control.mean() - after_eraser.mean())

    def _tested(self, erasure: _Erasure) -> Erased:
        site = erasure.site
        after_eraser = self._still_right(self._test, site, erasure.eraser)
        after_control = self._still_right(self._test, site, erasure.control)
        groups = self._problems.task.groups[self._test]
        damage = paired_difference(after_control, after_eraser, groups)
        metrics = [
            proportion(after_eraser, groups).named("accuracy_after_erasure", series="erased"),
            proportion(after_control, groups).named("accuracy_after_erasure", series="random"),
            damage.named("erasure_damage"),
        ]
        where = {"layer": site.layer, "position": site.position, "rank": erasure.eraser.rank}
        return Erased(damage, under(metrics, **where))

    def _still_right(self, rows: Indices, site: Site, eraser: Eraser) -> NDArray[np.bool_]:
        """For each row, whether the model still chooses each answer token after the site."""

        def erase(batch: Indices, stream: Tensor) -> Tensor:
            return torch.from_numpy(eraser(stream.cpu().numpy())).float().to(stream)

        lined_up = self._problems.lined_up
        predicted = range(max(site.position, lined_up.start - 1), lined_up.tokens.shape[1] - 1)
        chosen = self._recording.top_tokens_after(rows, site, predicted, erase)
        true_tokens = lined_up.answers[rows, -len(predicted) :]
        return ((chosen == true_tokens) | (true_tokens == ABSENT)).all(1)
