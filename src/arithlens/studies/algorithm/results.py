"""From what was measured to each step's verdicts, and to what the run stores of them."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from arithlens.causal.interchange import Basis
from arithlens.files import Record
from arithlens.stats.intervals import proportion
from arithlens.stats.metrics import Metric, under
from arithlens.studies.algorithm.digit_probes import HitsBySite
from arithlens.studies.algorithm.erasures import Erased
from arithlens.studies.algorithm.examples import examples_of
from arithlens.studies.algorithm.held import Held
from arithlens.studies.algorithm.hypotheses import Hypothesis
from arithlens.studies.algorithm.interchanges import Interchanges, Tested
from arithlens.studies.algorithm.needed import judge_need
from arithlens.studies.algorithm.problems import Problems
from arithlens.studies.algorithm.saved import stored_name
from arithlens.studies.algorithm.split import TEST
from arithlens.studies.algorithm.used import judge_use
from arithlens.studies.algorithm.verdicts import NOT_TESTABLE, Judgement, Verdict
from arithlens.studies.study import Results


@dataclass(frozen=True)
class Interventions:
    """The two causal tests, which only a model that does the task is given."""

    erased: dict[str, Erased]
    """By the key of each step that varies."""
    interchanges: Interchanges


@dataclass(frozen=True)
class InModel:
    """What was measured in the model itself, before its weights make room for random ones."""

    is_right: NDArray[np.bool_]
    probe_hits: HitsBySite
    interventions: Interventions | None


@dataclass(frozen=True)
class Measured:
    problems: Problems
    is_right: NDArray[np.bool_]
    """For each problem, whether the model writes its answer."""
    held: Held
    interventions: Interventions | None

    def results(self, model: str, seed: int) -> Results:
        """Judge every step, and gather the metrics, the examples and the entries of run.json."""
        problems = self.problems
        is_test = problems.part == TEST
        accuracy = proportion(self.is_right[is_test], problems.task.groups[is_test])
        metrics = [accuracy.named("answer_accuracy")]
        steps = []
        predictions: list[Record] = []
        for hypothesis in problems.hypotheses:
            verdicts, scores = self._judge(hypothesis)
            steps.append(self._described(hypothesis) | verdicts)
            metrics += under(scores, variable=hypothesis.name, algorithm=hypothesis.label)
            tested = self._tested(hypothesis)
            if tested:
                predictions += examples_of(hypothesis, tested, problems.lined_up)
        return Results(under(metrics, model=model, seed=seed), predictions, self._details(steps))

    def subspaces(self) -> dict[str, Basis]:
        """Each tested step's, by the names under which they are stored."""
        by_name = {}
        for hypothesis in self.problems.hypotheses:
            tested = self._tested(hypothesis)
            if tested:
                outcome = tested.outcome
                for position, basis in outcome.chosen.subspaces.items():
                    by_name[stored_name(hypothesis.name, position, outcome.main_position)] = basis
        return by_name

    def _tested(self, hypothesis: Hypothesis) -> Tested | None:
        """A step's interchanges. None if the model fails the task, or it has too few pairs."""
        if not self.interventions:
            return None
        return self.interventions.interchanges.tested.get(hypothesis.key)

    def _judge(self, hypothesis: Hypothesis) -> tuple[Record, list[Metric]]:
        """A step's verdicts as run.json has them, and its metrics."""
        held = self.held.judge(hypothesis)
        held_there = []
        tested = self._tested(hypothesis)
        if tested:
            held_there = self.held.digits_at(hypothesis, tested.outcome.chosen.sites)

        if self.interventions:
            needed = judge_need(self.interventions.erased.get(hypothesis.key), held.verdict)
            used = judge_use(self.interventions.interchanges, hypothesis, bool(held_there))
        else:
            needed = used = Judgement(Verdict(NOT_TESTABLE, "the model gets too few answers right"))

        verdicts = {
            "held_there": held_there,
            "held": asdict(held.verdict),
            "needed": asdict(needed.verdict),
            "used": asdict(used.verdict),
        }
        return verdicts, [*held.metrics, *needed.metrics, *used.metrics]

    def _described(self, hypothesis: Hypothesis) -> Record:
        """A step's entry in run.json, before its verdicts."""
        first_alike = next(
            other
            for other in self.problems.hypotheses
            if other.label == hypothesis.label and other.key == hypothesis.key
        )
        return {
            "name": hypothesis.name,
            "algorithm": hypothesis.label,
            "formula": hypothesis.step.formula,
            "reads": hypothesis.step.reads,
            "same_as": None if first_alike is hypothesis else first_alike.name,
        }

    def _details(self, steps: list[Record]) -> Record:
        problems = self.problems
        algorithms = [
            {"name": label, "formula": algorithm.answer.formula, "reads": algorithm.answer.reads}
            for label, algorithm in problems.algorithms.items()
        ]
        return {
            "algorithm": ", ".join(problems.algorithms),
            "algorithms": algorithms,
            "rule": problems.rule.text,
            "digits": problems.digits,
            "chat": problems.task.chat,
            "pairs": len(set(problems.task.groups)),
            "tokens": problems.token_labels(),
            "steps": steps,
            "does_task": self.interventions is not None,
        }
