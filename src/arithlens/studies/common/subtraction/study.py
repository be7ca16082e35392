"""A study of one model on one subset of subtractions."""

from collections.abc import Callable, Sequence

from arithlens.datasets.formats import BOXED_FORMATS, Format
from arithlens.datasets.subtraction import negated_first
from arithlens.files import Record
from arithlens.probes.series import RANDOM_WEIGHTS
from arithlens.stats.metrics import Conditions, Metrics, under
from arithlens.studies.common.model_study import ModelStudy
from arithlens.studies.common.subtraction.doubts import subtraction_warnings
from arithlens.studies.common.subtraction.settings import OperandSettings
from arithlens.studies.study import Results
from arithlens.tasks.asking import Asking
from arithlens.tasks.subset import Subset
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

    def __init__(
        self,
        settings: OperandSettings,
        *,
        at_once: bool,
        most_pairs: int | None = None,
        usual_formats: Sequence[Format] = BOXED_FORMATS,
    ):
        """`at_once` is for a study that reads the token after the prompt."""
        super().__init__(settings)
        source = self.model.source
        self.subset = Subset.draw(
            source, settings.subset, most_pairs or settings.pairs, settings.seed, settings.shots
        )
        asking = Asking.of(
            source,
            usual=usual_formats,
            templates=settings.templates,
            chat=settings.chat,
            shots=self.subset.shots,
        )
        self.asking = asking.at_once() if at_once else asking

    def add_model_warnings(self, has_other_forms: bool) -> None:
        self.warnings += subtraction_warnings(self.asking, self.subset, has_other_forms)

    def control_tasks(
        self, task: Task, skipped: Sequence[str], end_alike: Callable[[Task], Task]
    ) -> dict[str, Task]:
        """The tasks of the controls that run a model. `end_alike` ends prompts as `task`'s end."""
        tasks = {}
        if "transfer" not in skipped:
            tasks["transfer"] = end_alike(self.asking.task(negated_first, self.subset.operands))
        if RANDOM_WEIGHTS not in skipped:
            tasks[RANDOM_WEIGHTS] = task
        return tasks

    def results(
        self,
        metrics: Metrics,
        predictions: list[Record],
        conditions: Conditions | None = None,
        **details: object,
    ) -> Results:
        """With what every such study records of its prompts."""
        settings = self.settings
        metrics = under(metrics, model=self.model.source.name, subset=self.subset.name)
        metrics = under(metrics, **(conditions or {}), seed=settings.seed)
        if settings.shots:
            metrics = under(metrics, shots=settings.shots)
            details["examples"] = self.subset.shots.sets[0]
        of_prompts = {"chat": self.asking.chat, "pairs": len(self.subset.pairs)}
        return Results(metrics, predictions, of_prompts | details)
