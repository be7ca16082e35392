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
    """Such as `carry0`, or `addition: carry0` if another algorithm has a step of that name."""
    label: str
    """The name of its algorithm."""
    algorithm: Algorithm
    step: Step
    every_value: Values
    """The values of all the algorithm's inputs and steps, in each problem."""

    @property
    def values(self) -> NDArray[np.int64]:
        """This step's value in each problem."""
        return self.every_value[self.step.name]

    @property
    def inputs(self) -> Values:
        """The operands and their digits."""
        steps = {step.name for step in self.algorithm.steps} | {ANSWER}
        return {name: values for name, values in self.every_value.items() if name not in steps}

    @cached_property
    def digits(self) -> dict[str, NDArray[np.int64]]:
        """Each digit of `values` that varies, from the units up, and then the sign if that does."""
        return varying_digits(self.values)

    @property
    def feeds_the_answer(self) -> bool:
        return self.step.name in self.algorithm.ancestors()[ANSWER]

    def counterfactual_answers(self, bases: Indices, new: NDArray) -> NDArray[np.int64]:
        """The algorithm's answers to the problems `bases`, if the step had the values `new`."""
        values = {name: by_problem[bases] for name, by_problem in self.every_value.items()}
        return self.algorithm.counterfactual(values, {self.step.name: new})

    @cached_property
    def key(self) -> str:
        """A hash of the step's values, and of the answers when those are shuffled.

        Two steps with one key are the same step under two names, so it is measured only once.
        """
        rows = np.arange(len(self.values))
        shuffled = np.random.default_rng(0).permutation(self.values)
        answers = self.counterfactual_answers(rows, shuffled)
        return content_key(self.values.tolist(), answers.tolist())


def hypotheses_of(
    algorithms: Mapping[str, Algorithm], problems: Sequence[Problem]
) -> list[Hypothesis]:
    by_operand = np.transpose([problem.operands for problem in problems])
    uses = Counter[str]()
    for algorithm in algorithms.values():
        uses.update(step.name for step in algorithm.steps)
    hypotheses = []
    for label, algorithm in algorithms.items():
        values = algorithm.values(*by_operand)
        for step in algorithm.steps:
            name = step.name if uses[step.name] == 1 else f"{label}: {step.name}"
            hypotheses.append(Hypothesis(name, label, algorithm, step, values))
    return hypotheses
