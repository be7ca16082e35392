"""The `probe` command. Studies are imported only when run, which keeps --help quick."""

import functools
import gc
from collections.abc import Callable
from itertools import groupby
from typing import Any

import click

from arithlens import __version__
from arithlens.cli.cache import cache
from arithlens.cli.failures import explained
from arithlens.cli.help import SectionedCommand, SectionedGroup
from arithlens.cli.options import options_for
from arithlens.errors import ArithlensError, UnfinishedError
from arithlens.runs import ranks
from arithlens.settings.base import Settings
from arithlens.studies.registry import RESULTS, STUDIES, Entry, find
from arithlens.studies.report.settings import ReportSettings

_GROUPS = {"perturb": "Fine-tune under changed rules or prompt formats."}


@functools.cache
def _study_class(entry: Entry) -> Callable[[Settings], Any]:
    # Imported objects live until exit, and searching them for cycles takes seconds.
    gc.disable()
    try:
        return entry.study
    finally:
        gc.freeze()
        gc.enable()


def _invoke(
    entry: Entry, /, dry_run: bool, as_json: bool, latex: bool = False, **options: Any
) -> None:
    """Run a command: check its options, build its study, run that, and print the results.

    `studies/study.py` says what running a study does.
    """
    with explained(options["overwrite"]):
        settings = entry.settings(**options)
        if ranks.count() > 1 and not settings.allows_torchrun:
            raise ArithlensError("Only probe finetune runs under torchrun. Grids take --jobs.")
        # Before the imports, which take seconds.
        settings.check_inputs()
        study = _study_class(find(settings.command))(settings)
        from arithlens.cli.printing import print_plan, print_run

        # torchrun starts this command several times, and only the first copy speaks.
        speaks = ranks.rank() == 0
        if dry_run:
            if speaks:
                print_plan(study, as_json)
            return
        run = study.run()
        if speaks:
            print_run(run, as_json, latex, settings)
        if run.info["status"] == "incomplete" and not isinstance(settings, ReportSettings):
            raise UnfinishedError("Some jobs failed. The same command runs only those again.")


def _command(entry: Entry) -> click.Command:
    sections = options_for(entry.settings)
    sections[Settings.section] += [
        click.Option(["--dry-run"], is_flag=True, help="List the work, and do none of it."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print metrics.csv as a JSON list."),
    ]
    if entry.settings is ReportSettings:
        latex = click.Option(
            ["--latex"], is_flag=True, help="Print the tables as LaTeX, unless --json."
        )
        sections[Settings.section].append(latex)
    return SectionedCommand(
        entry.command.split()[-1],
        callback=functools.partial(_invoke, entry),
        sections=sections,
        help=entry.settings.__doc__,
    )


def _first_word(entry: Entry) -> str:
    return entry.command.split()[0]


def _sections() -> dict[str, list[click.Command]]:
    """The commands under each heading. Those of two words are grouped by the first."""
    sections: dict[str, list[click.Command]] = {}
    for word, group in groupby(STUDIES, _first_word):
        entries = [entry for entry in group if entry.heading]
        commands = [_command(entry) for entry in entries]
        if word in _GROUPS:
            commands = [SectionedGroup(word, {"Commands": commands}, help=_GROUPS[word])]
        sections.setdefault(str(entries[0].heading), []).extend(commands)
    sections[RESULTS].append(cache)
    return sections


@click.group(
    cls=SectionedGroup,
    sections=_sections(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with `probe sign`. `probe COMMAND --help` lists a command's options.",
)
@click.version_option(__version__, prog_name="arithlens")
def probe() -> None:
    """When a language model does arithmetic, what does it hold, use and say?"""
