"""Settings of redrawing and comparing runs."""

from dataclasses import dataclass
from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import content_key
from arithlens.settings.base import Settings
from arithlens.settings.options import option

MOST_RUNS = 16


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    """Redraw a run from its files alone, or compare several."""

    command = "report"

    runs: tuple[str, ...] = option((), "Run folders.", positional=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.runs) <= MOST_RUNS:
            raise ArithlensError(f"Give from 1 to {MOST_RUNS} run folders.")

    def folder(self) -> Path:
        if self.out is not None:
            return super().folder()
        return (
            Path("runs") / f"report-{content_key([str(Path(r).resolve()) for r in self.runs])[:6]}"
        )
