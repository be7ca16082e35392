"""The `probe` command. Studies are imported only when run, which keeps --help quick."""

from importlib import import_module
from typing import Any

import click

from arithlens import __version__
from arithlens.cli.cache import cache
from arithlens.cli.failures import explained
from arithlens.cli.options import options_for
from arithlens.errors import ArithlensError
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


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="arithlens")
def probe() -> None:
    """What does a language model hold inside when it does arithmetic, and what does it say?"""


def _study(settings_class: type[Settings]) -> click.Command:
    """A command that runs the module of `arithlens.experiments` with the same name."""

    def invoke(dry_run: bool, as_json: bool, latex: bool = False, **options: Any) -> None:
        with explained(options["overwrite"]):
            settings = settings_class(**options)
            # torchrun starts this command several times, and only the first copy speaks.
            speaks = ranks.rank() == 0
            if ranks.count() > 1 and settings_class is not FinetuneSettings:
                raise ArithlensError("Only probe finetune runs under torchrun. Grids take --jobs.")
            study = import_module(f"arithlens.experiments.{settings.command.replace(' ', '_')}")
            from arithlens.cli.printing import print_plan, print_run

            if dry_run:
                if speaks:
                    print_plan(study.plan(settings), as_json)
                return
            run = study.run(settings)
            if speaks:
                print_run(run, as_json, latex, settings)
            if run.info["status"] == "incomplete" and settings_class is not ReportSettings:
                raise ArithlensError("Some jobs failed. The same command runs only those again.")

    shared = [
        click.Option(["--dry-run"], is_flag=True, help="List the work, and do none of it."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print metrics.csv as a JSON list."),
    ]
    if settings_class is ReportSettings:
        shared.append(click.Option(["--latex"], is_flag=True, help="Print the tables as LaTeX."))
    return click.Command(
        settings_class.command.split()[-1],
        callback=invoke,
        params=[*options_for(settings_class), *shared],
        help=settings_class.__doc__,
    )


@probe.group()
def perturb() -> None:
    """Fine-tune under changed rules or prompt formats."""


perturb.add_command(_study(PerturbRulesSettings))
perturb.add_command(_study(PerturbFormatsSettings))
for _settings in (
    SignSettings,
    ProductsSettings,
    CustomSettings,
    FinetuneSettings,
    EntropySettings,
    SubgroupsSettings,
    PositionsSettings,
    DiagnosticsSettings,
    AdditionSettings,
    EvalSettings,
    TokensSettings,
    LensSettings,
    PatchSettings,
    SteerSettings,
    ReportSettings,
):
    probe.add_command(_study(_settings))
probe.add_command(cache)
