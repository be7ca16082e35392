"""What a study is: checked settings, a plan, and measurements that fill a run folder."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from arithlens.engine.fallbacks import collected_fallbacks
from arithlens.files import Record
from arithlens.progress import note, warn
from arithlens.report.page import write_report
from arithlens.runs.tables import write_metrics, write_predictions
from arithlens.runs.writer import RunWriter, claim, is_complete
from arithlens.settings.base import Settings
from arithlens.stats.metrics import Metrics
from arithlens.studies.registry import find
from arithlens.studies.run import Run


@dataclass(frozen=True)
class Results:
    metrics: Metrics | None
    """None for a grid that was only just submitted."""
    predictions: Iterable[Record] = ()
    details: Record = field(default_factory=dict)
    """Entries for run.json."""
    status: str = "complete"


class Subject(Protocol):
    """What a study is about: a model, or only a tokenizer."""

    def identity(self) -> Record: ...


class Study(ABC):
    """Building one checks all that can be checked before any weights load."""

    def __init__(self, settings: Settings, *subjects: Subject):
        self.settings, self._subjects = settings, subjects
        self.warnings: list[str] = []
        """Doubts that need no weights. A dry run shows them too, and run.json keeps them."""
        # Looked up now, so that a fault in it shows before the work and not after.
        self._report = find(settings.command).report

    @abstractmethod
    def plan(self) -> list[Record]:
        """The rows of --dry-run, which start with a `job`."""

    @abstractmethod
    def measure(self, writer: RunWriter) -> Results: ...

    def run(self) -> Run:
        """Measure and report in the run folder, unless that run is already complete."""
        folder = self.settings.folder()
        identities = [subject.identity() for subject in self._subjects]
        is_live = any(getattr(subject, "is_users", False) for subject in self._subjects)
        with claim(self.settings, identities, is_live) as writer:
            if is_complete(writer.path):
                note(f"{writer.path} is already complete.")
                return Run.open(writer.path)
            writer.record(warnings=warn(self.warnings))
            with collected_fallbacks() as fallbacks:
                results = self.measure(writer)
            if fallbacks:
                writer.record(slow_path=fallbacks)
            writer.record(**results.details)
            if results.metrics is not None:
                if numbers := write_metrics(writer.path / "metrics.csv", results.metrics):
                    writer.record(numbers=numbers)
                write_predictions(writer.path / "predictions.jsonl", results.predictions)
                write_report(Run.open(writer.path), self._report)
            writer.finish(results.status)
        if results.status != "complete" and writer.path != folder:
            note(f"The earlier run stays in {folder} until this one is complete.")
        return Run.open(writer.path)
