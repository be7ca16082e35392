"""Hypotheses: each step of each algorithm, as a claim about how the model works."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from arithlens.datasets.algorithms import ANSWER, Algorithm, Step, Values
from arithlens.datasets.populations import varying_digits
from arithlens.datasets.problems import Problem
from arithlens.engine.tree import Indices
from arithlens.files import content_key


@dataclass(frozen=True, eq=False)
class Hypothesis:
    name: str
    """The step's own, after its algorithm's if another algorithm has a step of that name."""
    label: str
    """The name of its algorithm."""
    algorithm: Algorithm
    step: Step
    every_value: Values
    """Those of the algorithm's inputs and steps, in each problem."""

    @property
    def values(self) -> NDArray[np.int64]:
        return self.every_value[self.step.name]

    @property
    def inputs(self) -> Values:
        """The operands and their digits."""
        steps = self.algorithm.ancestors()
        return {name: values for name, values in self.every_value.items() if name not in steps}

    @cached_property
    def digits(self) -> dict[str, NDArray[np.int64]]:
        return varying_digits(self.values)

    @property
    def feeds_the_answer(self) -> bool:
        return self.step.name in self.algorithm.ancestors()[ANSWER]

    def answers(self, bases: Indices, new: NDArray) -> NDArray[np.int64]:
        """The algorithm's answers to the problems `bases`, if the step had the values `new`."""
        values = {name: by_problem[bases] for name, by_problem in self.every_value.items()}
        return self.algorithm.counterfactual(values, {self.step.name: new})

    @cached_property
    def key(self) -> str:
        """Equal for steps that have the same values and the same effect, which are one step."""
        rows = np.arange(len(self.values))
        shuffled = np.random.default_rng(0).permutation(self.values)
        return content_key(self.values.tolist(), self.answers(rows, shuffled).tolist())


def hypotheses_of(
    algorithms: Mapping[str, Algorithm], problems: Sequence[Problem]
) -> list[Hypothesis]:
    by_operand = np.transpose([problem.operands for problem in problems])
    uses = Counter(step.name for algorithm in algorithms.values() for step in algorithm.steps)
    hypotheses = []
    for label, algorithm in algorithms.items():
        values = algorithm.values(*by_operand)
        for step in algorithm.steps:
            name = step.name if uses[step.name] == 1 else f"{label}: {step.name}"
            hypotheses.append(Hypothesis(name, label, algorithm, step, values))
    return hypotheses
