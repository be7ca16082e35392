"""Click options from a settings class."""

from pathlib import Path
from typing import Any

import click

from arithlens.settings.base import Setting, Settings


def options_for(settings: type[Settings]) -> list[click.Parameter]:
    """The model first, then the study's own options, then those on how it runs."""
    ordered = sorted(settings.described(), key=lambda setting: setting.option.runtime)
    return [_option(setting) for setting in ordered]


def _option(setting: Setting) -> click.Parameter:
    if setting.option.positional:
        return click.Argument(
            [setting.name], type=click.Path(), nargs=-1 if setting.is_list else 1, required=True
        )
    flag, described = setting.flag, setting.option
    help_text = described.help
    if setting.kind is bool:
        names = flag if setting.default is False else f"{flag}/--no-{flag[2:]}"
        return click.Option(
            [names, setting.name], is_flag=True, default=setting.default, help=help_text
        )
    kind: Any = click.Choice(described.choices) if described.choices else setting.kind
    if setting.kind is Path:
        kind = click.Path(path_type=Path)
    if described.whole:
        return click.Option(
            [flag, setting.name],
            multiple=True,
            default=setting.default,
            show_default=bool(setting.default),
            help=f"{help_text} Repeat it for several.",
        )
    if setting.is_list:
        return click.Option(
            [flag, setting.name],
            type=_CommaSeparated(click.types.convert_type(kind)),
            multiple=True,
            callback=lambda _, __, given: (
                [v for values in given for v in values] or setting.default
            ),
            help=f"{help_text} Repeat it, or separate values with commas."
            + (f"  [default: {','.join(map(str, setting.default))}]" if setting.default else ""),
        )
    return click.Option(
        [flag, setting.name], type=kind, default=setting.default, show_default=True, help=help_text
    )


class _CommaSeparated(click.ParamType):
    def __init__(self, item: click.ParamType):
        self._item = item
        self.name = item.name

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str | None:
        return self._item.get_metavar(param, ctx)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return [self._item.convert(part.strip(), param, ctx) for part in value.split(",")]
