"""What the two models do as they are: their readouts and answers, and the gain."""

from collections.abc import Iterator
from dataclasses import dataclass

from arithlens.files import Record
from arithlens.models.loading import LanguageModel
from arithlens.stats.intervals import mean, paired_difference, proportion
from arithlens.stats.metrics import Estimate, Metric, Metrics, under
from arithlens.studies.diff.names import BASE, TUNED
from arithlens.studies.diff.questions import Answers, Questions
from arithlens.studies.diff.tasks import CHAT, PLAIN, DiffTask


@dataclass(frozen=True)
class Behaviour:
    task: DiffTask
    answers: dict[str, dict[str, Answers]]
    """By the way of asking, and then by model."""

    @classmethod
    def observe(cls, task: DiffTask, models: dict[str, LanguageModel]) -> "Behaviour":
        answers: dict[str, dict[str, Answers]] = {}
        for way, questions in task.by_way.items():
            answers[way] = {
                series: questions.answers(model, f"the {series} model, {way}")
                for series, model in models.items()
            }
        return cls(task, answers)

    @property
    def main(self) -> dict[str, Answers]:
        return self.answers[self.task.main_way]

    @property
    def gain(self) -> Estimate:
        return gain_of(self.task.main, self.main[BASE], self.main[TUNED])

    def metrics(self) -> Iterator[Metric]:
        for case in dict.fromkeys(self.task.main.cases.tolist()):
            for way in self.answers:
                yield from under(self._in_one_way(way, case), asked=way, case=case)
            if CHAT in self.answers:
                yield from under(self._template_effects(case), case=case)

    def predictions(self, names: dict[str, str]) -> list[Record]:
        """`names` has each model's own name."""
        predictions = []
        for way, by_model in self.answers.items():
            for series, answers in by_model.items():
                whose = {"model": names[series], "series": series, "asked": way}
                for line, readout in zip(answers.lines, answers.readouts.tolist(), strict=True):
                    predictions.append(line | whose | {"readout": readout})
        return predictions

    def _in_one_way(self, way: str, case: str) -> Metrics:
        questions = self.task.by_way[way]
        rows = questions.cases == case
        groups = questions.groups[rows]
        for series, answers in self.answers[way].items():
            yield mean(answers.readouts[rows], groups).named("readout", series=series)
            accuracy = proportion(answers.is_right[rows], groups)
            yield accuracy.named("answer_accuracy", series=series)

        base = self.answers[way][BASE]
        tuned = self.answers[way][TUNED]
        yield mean(tuned.readouts[rows] - base.readouts[rows], groups).named("gain")
        lead = paired_difference(tuned.is_right[rows], base.is_right[rows], groups)
        yield lead.named("accuracy_gain")

    def _template_effects(self, case: str) -> Metrics:
        """For each model, its readout in the chat less that on the plain prompt."""
        rows = self.task.main.cases == case
        for series in (BASE, TUNED):
            change = self.answers[CHAT][series].readouts - self.answers[PLAIN][series].readouts
            effect = mean(change[rows], self.task.main.groups[rows])
            yield effect.named("template_effect", series=series)


def gain_of(questions: Questions, base: Answers, tuned: Answers) -> Estimate:
    rows = questions.is_main
    return mean(tuned.readouts[rows] - base.readouts[rows], questions.groups[rows])
