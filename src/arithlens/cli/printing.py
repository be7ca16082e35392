"""Results on stdout."""

import json
import shlex
import sys
from io import TextIOWrapper
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable

from arithlens.cli.failures import rerun_caution
from arithlens.files import Record
from arithlens.progress import note, warn
from arithlens.report.latex import as_latex, label_stem, labelled
from arithlens.report.local_paths import without_local_paths
from arithlens.report.summary import Summary, Table
from arithlens.report.wide_tables import column_groups, least_widths, with_columns
from arithlens.report.wording import counted
from arithlens.runs.claim import outlook
from arithlens.runs.stored import StoredRun
from arithlens.runs.tables import records
from arithlens.settings.base import Settings
from arithlens.studies.registry import summary_of
from arithlens.studies.report.settings import ReportSettings
from arithlens.studies.study import Study

# In characters, between two columns.
_GAP = 2


def print_run(run: StoredRun, as_json: bool, latex: bool, settings: Settings) -> None:
    has_results = (run.path / "metrics.csv").exists()
    if queued := run.info.get("queued"):
        note(_about_queue(run, queued) + rerun_caution(settings.overwrite))
    if as_json:
        print(json.dumps(records(run.metrics) if has_results else []))
    elif has_results:
        console = _console()
        if latex:
            shown = without_local_paths(run)
            print(as_latex(labelled(summary_of(shown).tables, label_stem(shown))), end="")
        else:
            _print_summary(console, summary_of(run))
            _print_paths(console, run, settings)


def _about_queue(run: StoredRun, queued: dict[str, str]) -> str:
    """`queued` has each waiting job's Slurm id, which starts with that of its array."""
    arrays = dict.fromkeys(job_id.partition("_")[0] for job_id in queued.values())
    return (
        f"Slurm has {len(queued)} of this run's jobs (array {', '.join(arrays)}), with logs in "
        f"{run.path / 'slurm'}. Run the same command again to collect them."
    )


def _print_summary(console: Console, summary: Summary) -> None:
    console.print(f"\n{summary.title}", style="bold")
    console.print(summary.question)
    if summary.introduction:
        console.print(summary.introduction)
    for table in summary.tables:
        if table.brief:
            _print_table(console, table)
    console.print()
    for finding in summary.findings:
        console.print(finding)
    for caveat in summary.caveats:
        console.print(f"Note: {caveat}", style="yellow")


def _print_paths(console: Console, run: StoredRun, settings: Settings) -> None:
    is_exported = isinstance(settings, ReportSettings) and settings.out
    folder = settings.folder() if is_exported else run.path
    console.print(f"\nReport: {folder / 'report.html'}", soft_wrap=True)
    if (folder / "figures").is_dir():
        console.print(f"Figures: {folder / 'figures'}", soft_wrap=True)
    if (run.path / "model").is_dir():
        console.print(f"To study the model: --model {shlex.quote(str(run.path))}", soft_wrap=True)


def print_plan(study: Study, as_json: bool) -> None:
    jobs = study.plan()
    warn(study.warnings)
    if as_json:
        print(json.dumps(jobs))
    else:
        _print_table(_console(), _plan_table(jobs))
    if not isinstance(study.settings, ReportSettings):
        note(outlook(study.settings))


def _plan_table(jobs: list[Record]) -> Table:
    header = list(jobs[0])
    rows = []
    for job in jobs:
        rows.append([_cell(job[name]) for name in header])
    title = f"Dry run: {counted(len(jobs), 'job')}"
    if "tokens" in header:
        title += f", {sum(job['tokens'] for job in jobs):,} tokens"
    return Table(title, header, rows)


def _cell(value: Any) -> str:
    text = f"{value:,}" if isinstance(value, int) else str(value).replace("\n", "\\n")
    return text if len(text) <= 200 else f"{text[:40]} … {text[-40:]}"


def _console() -> Console:
    # Minus and times signs must not crash a console or pipe that is not UTF-8.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    return console


def _print_table(console: Console, table: Table) -> None:
    """Print a table, in parts if its words would not stay whole in one."""
    console.print(f"\n{table.title}")
    for index, columns in enumerate(column_groups(least_widths(table), console.width, _GAP)):
        part = with_columns(table, columns)
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for name, width in zip(part.header, _widths(part, console.width), strict=True):
            grid.add_column(name, overflow="fold", max_width=width)
        for row in part.rows:
            grid.add_row(*row)
        if index:
            console.print()
        console.print(grid)


def _widths(table: Table, room: int) -> list[int]:
    """Each column holds its longest word. What room is left goes to the narrowest first."""
    widths = least_widths(table)
    columns = range(len(widths))
    lines = [table.header, *table.rows]
    wanted = []
    for column in columns:
        wanted.append(max(cell_len(line[column]) for line in lines))
    spare = room - sum(widths) - _GAP * (len(widths) - 1)
    for _ in range(spare):
        cramped = [column for column in columns if widths[column] < wanted[column]]
        if not cramped:
            break
        narrowest = min(cramped, key=widths.__getitem__)
        widths[narrowest] += 1
    return widths
