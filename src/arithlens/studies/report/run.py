"""Redrawing a run, and comparing several."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from arithlens.errors import ArithlensError
from arithlens.files import Record
from arithlens.progress import note
from arithlens.report.page import is_our_page, write_report
from arithlens.report.wording import counted
from arithlens.runs.claim import locked
from arithlens.runs.manifest import has_manifest
from arithlens.runs.parts import DRAWN
from arithlens.runs.stored import require_whole
from arithlens.runs.writer import RunWriter
from arithlens.studies.calls import run_study
from arithlens.studies.registry import report_of
from arithlens.studies.report.comparison import compare
from arithlens.studies.report.pools import pools_of
from arithlens.studies.report.settings import ReportSettings
from arithlens.studies.run import Run
from arithlens.studies.study import Results, Study

MOST_RUNS = 16


def _open_runs(typed: Sequence[str]) -> dict[str, Run]:
    """The runs by their paths. What a shell's `runs/*` sweeps up besides runs is left out."""
    paths = [_run_folder(path) for path in typed]
    if len(paths) == 1:
        return {paths[0]: Run.open(paths[0])}
    runs = {path: Run.open(path) for path in paths if not Path(path).is_file()}
    runs = {path: run for path, run in runs.items() if run.info["command"] != "report"}
    if len(runs) < min(2, len(set(paths))):
        raise ArithlensError(
            "A comparison needs two runs. Files and other comparisons do not count."
        )
    if others := [path for path in paths if path not in runs]:
        note(f"Left out, as files or comparisons: {', '.join(others)}")
    return runs


def _require_comparable(runs: list[Run], labels: Sequence[str]) -> None:
    if labels and len(runs) == 1:
        raise ArithlensError("--label names the runs of a comparison, and this is one run.")
    if labels and len(labels) != len(runs):
        raise ArithlensError(
            f"Give --label once for each run, in their order: there are {len(runs)} runs and "
            f"{counted(len(labels), 'label')}."
        )
    if len(runs) <= MOST_RUNS:
        return
    count = len(pools_of(runs, labels))
    if count > MOST_RUNS:
        raise ArithlensError(
            f"That is {count} runs, and a comparison holds up to {MOST_RUNS}. Runs that differ "
            "only in seed count as one."
        )


def _run_folder(path: str) -> str:
    """A page stands for its run."""
    return str(Path(path).parent) if Path(path).name == "report.html" else path


class ReportStudy(Study):
    settings: ReportSettings

    def __init__(self, settings: ReportSettings):
        runs = _open_runs(settings.runs)
        self.runs = list(runs.values())
        _require_comparable(self.runs, settings.labels)
        super().__init__(replace(settings, runs=tuple(runs)))

    def plan(self) -> list[Record]:
        return [
            {"job": str(run.path), "command": run.info["command"], "status": run.info["status"]}
            for run in self.runs
        ]

    def run(self) -> Run:
        folder = self.settings.folder()
        runs = self.runs
        if len(runs) == 1:
            return _redraw(runs[0], folder if self.settings.out else runs[0].path)
        if any(folder.resolve() == run.path.resolve() for run in runs):
            raise ArithlensError(
                f"{folder} is one of the runs to compare. Give --out another folder."
            )
        # Before the folder is claimed, so that a run which cannot be read leaves nothing behind.
        self._compared = compare(runs, self.settings.labels)
        # A comparison holds nothing of its own, so an earlier one is simply drawn again.
        if has_manifest(folder) and Run.open(folder).info["command"] == "report":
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
    """Whether the folder is empty or an earlier export.

    Without our page, a tables.tex or figures/ in it is the user's.
    """
    names = {entry.name for entry in folder.glob("*")} - {".DS_Store"}
    return not names or (names <= set(DRAWN) and is_our_page(folder / "report.html"))


def make_report(
    *runs: Run | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    labels: Sequence[str] = (),
) -> Run:
    """Redraw one run and return it, or compare several and return the comparison.

    `labels` has a name for each of the compared runs.
    """
    paths = tuple(str(run.path if isinstance(run, Run) else run) for run in runs)
    folder = None if out is None else Path(out)
    names = (labels,) if isinstance(labels, str) else tuple(labels)
    return run_study(ReportSettings(runs=paths, labels=names, out=folder))
