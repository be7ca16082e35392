"""The `probe` command. Studies are imported only when run, which keeps --help quick."""

from importlib import import_module
from typing import Any

import click

from arithlens import __version__
from arithlens.cli.options import options_for
from arithlens.errors import ArithlensError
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

    def invoke(dry_run: bool, as_json: bool, **options: Any) -> None:
        try:
            settings = settings_class(**options)
            study = import_module(f"arithlens.experiments.{settings.command.replace(' ', '_')}")
            from arithlens.cli.printing import print_plan, print_run

            if dry_run:
                print_plan(study.plan(settings), as_json)
                return
            run = study.run(settings)
            print_run(run, as_json)
            if run.info["status"] != "complete":
                raise ArithlensError("Some jobs failed. The same command runs only those again.")
        except BrokenPipeError:
            raise
        except (ArithlensError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except (MemoryError, RuntimeError) as error:
            # By name, since torch's own is not imported here.
            if not type(error).__name__.endswith("MemoryError"):
                raise
            raise click.ClickException(
                "Out of memory. Use --dtype bfloat16, another --device, or a smaller model."
            ) from error

    shared = [
        click.Option(["--dry-run"], is_flag=True, help="List the work, and do none of it."),
        click.Option(["--json", "as_json"], is_flag=True, help="Print metrics.csv as a JSON list."),
    ]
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
):
    probe.add_command(_study(_settings))
