"""A study of one model on one subset of subtractions."""

from collections.abc import Callable, Sequence

from arithlens.datasets.subtraction import negated_first
from arithlens.files import Record
from arithlens.probes.sweep import RANDOM_WEIGHTS
from arithlens.stats.metrics import Conditions, Metrics, under
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.common.subtraction.settings import LinkSettings, OperandSettings
from arithlens.studies.common.subtraction.tasks import Subtractions
from arithlens.studies.study import Results
from arithlens.tasks.task import Task

TASK_LABELS = {
    "model": "a - b",
    "literal": "a - b",
    "healed": "a - b, healed",
    "transfer": "-b + a",
    "random_weights": "a - b with random weights",
}
"""How progress and dry runs name each task."""


class SubtractionStudy(ModelStudy):
    settings: OperandSettings

    def __init__(self, settings: OperandSettings, most_pairs: int = 0):
        super().__init__(settings)
        self.subtractions = Subtractions(
            self.model.source,
            settings.subset,
            most_pairs or settings.pairs,
            settings.templates,
            settings.chat,
            settings.seed,
            settings.shots,
        )
        if isinstance(settings, LinkSettings):
            self.subtractions.begin_replies()

    def control_tasks(
        self, own: Task, skipped: Sequence[str], like: Callable[[Task], Task]
    ) -> dict[str, Task]:
        """The tasks of the controls that run a model. `like` ends other prompts as `own` ends."""
        tasks = {}
        if "transfer" not in skipped:
            tasks["transfer"] = like(self.subtractions.task(negated_first))
        return tasks if RANDOM_WEIGHTS in skipped else tasks | {RANDOM_WEIGHTS: own}

    def results(
        self,
        metrics: Metrics,
        predictions: list[Record],
        conditions: Conditions | None = None,
        **details: object,
    ) -> Results:
        """With what every such study records of its prompts."""
        asked, shots = self.subtractions, self.settings.shots
        metrics = under(metrics, model=self.model.source.name, subset=asked.subset)
        metrics = under(metrics, **(conditions or {}), seed=self.settings.seed)
        if shots:
            metrics, details["examples"] = under(metrics, shots=shots), asked.examples
        return Results(
            metrics, predictions, {"chat": asked.chat, "pairs": len(asked.pairs), **details}
        )
