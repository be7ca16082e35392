"""The sweep of the sign, with the controls that suit subtraction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arithlens.datasets.problems import Problem, group_numbers, numbered
from arithlens.datasets.variables import Variable
from arithlens.probes.baselines import operand_digits
from arithlens.probes.each_site import Layers
from arithlens.probes.folds import Folds, assign_folds
from arithlens.probes.series import PROBE
from arithlens.probes.sweep import Sweep, sweep
from arithlens.stats.metrics import Metric, under
from arithlens.studies.common.subtraction.settings import CONTROLS


class SignProbes:
    """`activations` are by series: the probe's, and those of controls that ran a model."""

    def __init__(
        self,
        problems: Sequence[Problem],
        probe: str = "logistic",
        folds: int = 5,
        seed: int = 0,
        skipped: Sequence[str] = (),
        by_row: bool = False,
    ):
        self.answers = np.array([problem.answer for problem in problems])
        self.sign = Variable("sign", self.answers < 0, ["positive", "negative"])
        pairs = np.array(group_numbers(problems))
        fold = assign_folds(np.arange(len(pairs)) if by_row else pairs, folds, seed)
        repeats = numbered(problem.operands for problem in problems)
        self.folds = Folds(fold, pairs, seed, repeats=repeats)
        self._probe = probe
        self._operands = operand_digits(problems)
        self._controls = [name for name in CONTROLS if name not in (*skipped, "transfer")]

    def fit(self, variable: Variable, activations: Mapping[str, Layers]) -> Sweep:
        features = {"operands": [self._operands], **activations}
        return sweep(
            variable, activations[PROBE], self.folds, self._controls, features, self._probe
        )

    def transfer(
        self,
        sign_sweep: Sweep,
        activations: Mapping[str, Layers],
        cases: Mapping[str, NDArray[np.bool_]] | None = None,
    ) -> list[Metric]:
        """The sign's probes tested on the same problems as -b + a, then fitted on both forms."""
        if "transfer" not in activations:
            return []
        as_difference = activations[PROBE]
        as_sum = activations["transfer"]
        metrics = under(sign_sweep.tested_on(as_sum).metrics(cases), series="transfer")
        twice = partial(np.tile, reps=2)
        both = sweep(
            replace(self.sign, values=twice(self.sign.values)),
            map(np.concatenate, zip(as_difference, as_sum, strict=True)),
            Folds(twice(self.folds.of_row), twice(self.folds.groups), self.folds.seed),
            controls=(),
            probe=self._probe,
        )
        cases = {name: twice(rows) for name, rows in (cases or {}).items()}
        return metrics + under(both.metrics(cases), series="both_forms")


def probe_columns(sign_sweep: Sweep) -> dict[str, list[Any]]:
    """For predictions.jsonl: each prompt's fold, and its held-out score at every layer."""
    scores = []
    for by_layer in sign_sweep.scores[PROBE].T:
        scores.append([float(f"{score:.5g}") for score in by_layer])
    return {"fold": sign_sweep.folds.of_row.tolist(), "probe_scores": scores}
