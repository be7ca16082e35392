"""What every study shares: one Python call, and one way to fill a run folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from inspect import signature
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from arithlens.progress import note
from arithlens.report.page import write_report
from arithlens.runs.run import Run
from arithlens.runs.tables import Record, write_metrics, write_predictions
from arithlens.runs.writer import RunWriter, claim, is_complete
from arithlens.settings.base import Settings

if TYPE_CHECKING:
    from arithlens.models.loading import LanguageModel

Arguments = ParamSpec("Arguments")
SomeSettings = TypeVar("SomeSettings", bound=Settings)


@dataclass(frozen=True)
class Findings:
    metrics: Iterable[Record]
    predictions: Iterable[Record] = ()
    details: dict[str, Any] = field(default_factory=dict)
    """Entries for run.json."""
    status: str = "complete"


def conduct(
    settings: Settings, model: "LanguageModel | None", work: Callable[[RunWriter], Findings]
) -> Run:
    """Do `work` in the run folder of `settings`, unless that run is already complete."""
    if model and settings.overwrite:
        model.module  # noqa: B018  If the weights cannot be loaded, the old run must survive.
    with claim(settings, model.identity() if model else None) as writer:
        if is_complete(writer.path):
            note(f"{writer.path} is already complete.")
            return Run.open(writer.path)
        findings = work(writer)
        write_metrics(writer.path / "metrics.csv", findings.metrics)
        write_predictions(writer.path / "predictions.jsonl", findings.predictions)
        writer.record(**findings.details)
        write_report(Run.open(writer.path))
        return writer.finish(findings.status)


def as_call(
    settings: Callable[Arguments, SomeSettings], run: Callable[[SomeSettings], Run]
) -> Callable[Arguments, Run]:
    """A study as one function, whose keyword arguments are its settings."""

    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Run:
        return run(settings(*args, **options))

    vars(call)["__signature__"] = signature(settings).replace(return_annotation=Run)
    call.__doc__ = settings.__doc__
    call.__name__ = call.__qualname__ = vars(settings)["command"].replace(" ", "_")
    return call
