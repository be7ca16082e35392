"""Redrawing a run, and comparing several."""

import os
from dataclasses import replace
from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.progress import note
from arithlens.report.page import is_our_page, write_report
from arithlens.runs.parts import DRAWN, MANIFEST
from arithlens.runs.stored import require_whole
from arithlens.runs.writer import RunWriter, locked
from arithlens.studies.calls import run_study
from arithlens.studies.registry import report_of
from arithlens.studies.report.comparison import compare
from arithlens.studies.report.settings import ReportSettings
from arithlens.studies.run import Run
from arithlens.studies.study import Results, Study

MOST_RUNS = 16


def _given(settings: ReportSettings) -> tuple[ReportSettings, list[Run]]:
    """A page stands for its run. What a shell's `runs/*` sweeps up besides runs is left out."""
    paths = [str(Path(p).parent) if Path(p).name == "report.html" else p for p in settings.runs]
    runs = {path: Run.open(path) for path in paths if len(paths) == 1 or not Path(path).is_file()}
    if len(paths) > 1:
        runs = {path: run for path, run in runs.items() if run.info["command"] != "report"}
        if len(runs) < min(2, len(set(paths))):
            raise ArithlensError(
                "A comparison needs two runs. Files and other comparisons do not count."
            )
        if others := [path for path in paths if path not in runs]:
            note(f"Left out, as files or comparisons: {', '.join(others)}")
    if len(runs) > MOST_RUNS:
        raise ArithlensError(f"That is {len(runs)} runs, and a comparison holds up to {MOST_RUNS}.")
    return replace(settings, runs=tuple(runs)), list(runs.values())


class ReportStudy(Study):
    settings: ReportSettings

    def __init__(self, asked: ReportSettings):
        settings, self.runs = _given(asked)
        super().__init__(settings)

    def plan(self) -> list[Record]:
        return [
            {"job": str(run.path), "command": run.info["command"], "status": run.info["status"]}
            for run in self.runs
        ]

    def run(self) -> Run:
        folder, runs = self.settings.folder(), self.runs
        if len(runs) == 1:
            return _redraw(runs[0], folder if self.settings.out else runs[0].path)
        if any(folder.resolve() == each.path.resolve() for each in runs):
            raise ArithlensError(
                f"{folder} is one of the runs to compare. Give --out another folder."
            )
        # Before the folder is claimed, so that a run which cannot be read leaves nothing behind.
        self._compared = compare(runs)
        # A comparison holds nothing of its own, so an earlier one is simply drawn again.
        if (folder / MANIFEST).exists() and Run.open(folder).info["command"] == "report":
            self.settings = replace(self.settings, overwrite=True)
        return super().run()

    def measure(self, writer: RunWriter) -> Results:
        return self._compared


def _redraw(run: Run, folder: Path) -> Run:
    require_whole(run)
    if folder.resolve() == run.path.resolve():
        with locked(folder):
            write_report(run, report_of(run))
    elif folder.is_file() or not _is_free(folder):
        raise ArithlensError(f"{folder} holds other files. Give --out a new or empty folder.")
    else:
        write_report(run, report_of(run), folder)
    return run


def _is_free(folder: Path) -> bool:
    """Empty, or an earlier export. Without our page, a tables.tex or figures/ is the user's."""
    names = {entry.name for entry in folder.glob("*")} - {".DS_Store"}
    return not names or (names <= set(DRAWN) and is_our_page(folder / "report.html"))


def make_report(
    *runs: Run | str | os.PathLike[str], out: str | os.PathLike[str] | None = None
) -> Run:
    """Redraw one run and return it, or compare several and return the comparison."""
    paths = tuple(str(each.path if isinstance(each, Run) else each) for each in runs)
    return run_study(ReportSettings(runs=paths, out=None if out is None else Path(out)))
