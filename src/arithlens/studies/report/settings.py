"""Settings of redrawing and comparing runs."""

from dataclasses import dataclass
from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import content_key
from arithlens.settings.base import Settings
from arithlens.settings.options import option


def _require_one_line(label: str) -> None:
    if not (label.strip() and label.isprintable()):
        raise ArithlensError(f"--label takes one line of text, not {label!r}.")


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    """Redraw a run from its files alone, or compare several.

    RUNS are run folders. One is redrawn in place, or in an empty --out. Several make a new run,
    which pools those that differ only in seed.
    """

    command = "report"

    runs: tuple[str, ...] = option((), "Run folders.", positional=True)
    labels: tuple[str, ...] = option(
        (),
        "A name for a compared run. Give one for each run, in their order.",
        check=_require_one_line,
        flag="label",
        whole=True,
        repeats=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.runs:
            raise ArithlensError("Give at least one run folder.")

    def folder(self) -> Path:
        if self.out is not None:
            return super().folder()
        key = content_key([str(Path(run).resolve()) for run in self.runs])
        return Path("runs") / f"report-{key[:6]}"
