"""Redrawing a run, and comparing several."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from arithlens.errors import ArithlensError
from arithlens.experiments.comparison import compare
from arithlens.experiments.study import conduct
from arithlens.report.page import write_report
from arithlens.runs.run import MANIFEST, Run
from arithlens.runs.writer import locked
from arithlens.settings.report import ReportSettings

_DRAWN = {"report.html", "tables.tex", "figures", ".DS_Store"}


def run(settings: ReportSettings) -> Run:
    runs = [Run.open(path) for path in settings.runs]
    folder = settings.folder()
    if len(runs) == 1:
        return _redraw(runs[0], folder if settings.out else runs[0].path)
    if any(folder.resolve() == each.path.resolve() for each in runs):
        raise ArithlensError(f"{folder} is one of the runs to compare. Give --out another folder.")
    findings = compare(runs)
    # A comparison holds nothing of its own, so an earlier one is simply drawn again.
    is_comparison = (folder / MANIFEST).exists() and Run.open(folder).info["command"] == "report"
    return conduct(
        replace(settings, overwrite=settings.overwrite or is_comparison), lambda writer: findings
    )


def _redraw(run: Run, folder: Path) -> Run:
    if folder.resolve() == run.path.resolve():
        with locked(folder):
            write_report(run)
    elif folder.is_file() or {entry.name for entry in folder.glob("*")} - _DRAWN:
        raise ArithlensError(f"{folder} holds other files. Give --out a new or empty folder.")
    else:
        write_report(run, folder)
    return run


def plan(settings: ReportSettings) -> list[dict[str, Any]]:
    runs = map(Run.open, settings.runs)
    return [
        {"job": str(run.path), "command": run.info["command"], "status": run.info["status"]}
        for run in runs
    ]


def make_report(
    *runs: Run | str | os.PathLike[str], out: str | os.PathLike[str] | None = None
) -> Run:
    """Redraw one run and return it, or compare several and return the comparison."""
    paths = tuple(str(each.path if isinstance(each, Run) else each) for each in runs)
    return run(ReportSettings(runs=paths, out=None if out is None else Path(out)))
