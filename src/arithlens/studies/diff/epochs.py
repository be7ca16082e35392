"""The main figures at each epoch that a fine-tuning run kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from arithlens.causal.grafts import Graft, Grafter
from arithlens.models.loading import LanguageModel
from arithlens.sites import Part
from arithlens.stats.intervals import mean, proportion
from arithlens.stats.metrics import Metric
from arithlens.studies.diff.behaviour import gain_of
from arithlens.studies.diff.probes import TwoModelProbes
from arithlens.studies.diff.questions import Answers, Questions
from arithlens.studies.diff.weights import weight_metrics


@dataclass(frozen=True)
class Following:
    """What every epoch is measured against."""

    base: LanguageModel
    questions: Questions
    base_answers: Answers
    best_set: Sequence[Part]
    """The final model's, or empty."""
    probes: TwoModelProbes | None

    def metrics(self, model: LanguageModel, what: str) -> list[Metric]:
        questions = self.questions
        groups = questions.groups[questions.is_main]
        answers = questions.answers(model, what)
        metrics = [
            gain_of(questions, self.base_answers, answers).named("epoch_gain"),
            proportion(answers.is_right[questions.is_main], groups).named("epoch_accuracy"),
        ]

        grafter = Grafter(self.base, model)
        for metric in weight_metrics(grafter)[-1:]:
            metrics.append(metric.estimate.named("epoch_weight_change"))
        if self.best_set:
            # In nats, since an early epoch has no gain to take a share of.
            (scores,) = grafter.scores(questions.main_rows, [Graft(frozenset(self.best_set))]).T
            brought = scores - self.base_answers.readouts[questions.is_main]
            metrics.append(mean(brought, groups).named("epoch_set_gain"))
        if self.probes:
            accuracies = self.probes.best_accuracies(self.probes.capture(model, what))
            for variable, accuracy in accuracies.items():
                metrics.append(accuracy.named("epoch_probe_accuracy", variable=variable))
        return metrics
