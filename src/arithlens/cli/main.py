"""The `probe` command. Studies are imported only when run, which keeps --help quick."""

import functools
import gc
from importlib import import_module
from types import ModuleType
from typing import Any

import click

from arithlens import __version__
from arithlens.cli.cache import cache
from arithlens.cli.failures import explained
from arithlens.cli.help import SectionedCommand, SectionedGroup
from arithlens.cli.options import options_for
from arithlens.errors import ArithlensError, UnfinishedError
from arithlens.runs import ranks
from arithlens.settings.addition import AdditionSettings
from arithlens.settings.base import Settings
from arithlens.settings.custom import CustomSettings
from arithlens.settings.grids import (
    DiagnosticsSettings,
    PerturbFormatsSettings,
    PerturbRulesSettings,
    PositionsSettings,
)
from arithlens.settings.products import ProductsSettings
from arithlens.settings.report import ReportSettings
from arithlens.settings.statistics import EntropySettings, SubgroupsSettings
from arithlens.settings.subtraction import (
    EvalSettings,
    LensSettings,
    PatchSettings,
    SignSettings,
    SteerSettings,
    TokensSettings,
)
from arithlens.settings.training import FinetuneSettings


@functools.cache
def _imported(command: str) -> ModuleType:
    # Imported objects live until exit, and searching them for cycles takes seconds.
    gc.disable()
    try:
        return import_module(f"arithlens.experiments.{command.replace(' ', '_')}")
    finally:
        gc.freeze()
        gc.enable()


def _study(settings_class: type[Settings]) -> click.Command:
    """A command that runs the module of `arithlens.experiments` with the same name."""

    def invoke(dry_run: bool, as_json: bool, latex: bool = False, **options: Any) -> None:
        with explained(options["overwrite"]):
            settings = settings_class(**options)
            # torchrun starts this command several times, and only the first copy speaks.
            speaks = ranks.rank() == 0
            if ranks.count() > 1 and settings_class is not FinetuneSettings:
                raise ArithlensError("Only probe finetune runs under torchrun. Grids take --jobs.")
            # Before the import, which takes seconds.
            settings.check_inputs()
            study = _imported(settings.command)
            from arithlens.cli.printing import print_plan, print_run

            if dry_run:
                if speaks:
                    print_plan(study.plan(settings), as_json, settings)
                return
            run = study.run(settings)
            if speaks:
                print_run(run, as_json, latex, settings)
            if run.info["status"] == "incomplete" and settings_class is not ReportSettings:
                raise UnfinishedError("Some jobs failed. The same command runs only those again.")

    sections = options_for(settings_class)
    sections[Settings.section] += [
        click.Option(["--dry-run"], is_flag=True, help="List the work, and do none of it."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print metrics.csv as a JSON list."),
    ]
    if settings_class is ReportSettings:
        latex = click.Option(
            ["--latex"], is_flag=True, help="Print the tables as LaTeX, unless --json."
        )
        sections[Settings.section].append(latex)
    return SectionedCommand(
        settings_class.command.split()[-1],
        callback=invoke,
        sections=sections,
        help=settings_class.__doc__,
    )


def _studies(*classes: type[Settings]) -> list[click.Command]:
    return list(map(_study, classes))


_PERTURB = SectionedGroup(
    "perturb",
    help="Fine-tune under changed rules or prompt formats.",
    sections={"Commands": _studies(PerturbRulesSettings, PerturbFormatsSettings)},
)


@click.group(
    cls=SectionedGroup,
    sections={
        "What a model holds": _studies(SignSettings, ProductsSettings, CustomSettings),
        "What it says": _studies(EvalSettings, TokensSettings),
        "From one to the other": _studies(LensSettings, PatchSettings, SteerSettings),
        "What it can learn": [
            _study(FinetuneSettings),
            _PERTURB,
            *_studies(PositionsSettings, DiagnosticsSettings, AdditionSettings),
        ],
        "The task alone": _studies(EntropySettings, SubgroupsSettings),
        "Results": [_study(ReportSettings), cache],
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with `probe sign`. `probe COMMAND --help` lists a command's options.",
)
@click.version_option(__version__, prog_name="arithlens")
def probe() -> None:
    """What does a language model hold inside when it does arithmetic, and what does it say?"""
