"""--help, in sections."""

from collections.abc import Mapping, Sequence
from typing import Any

import click


class SectionedCommand(click.Command):
    def __init__(
        self, name: str | None, sections: Mapping[str, Sequence[click.Parameter]], **rest: Any
    ):
        params = [param for some in sections.values() for param in some]
        super().__init__(name, params=params, **rest)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, params in self._sections.items():
            if rows := [row for param in params if (row := param.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=26)


class SectionedGroup(click.Group):
    def __init__(
        self, name: str | None, sections: Mapping[str, Sequence[click.Command]], **rest: Any
    ):
        commands = [command for some in sections.values() for command in some]
        super().__init__(name, commands=commands, **rest)
        self._sections = sections

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in self._sections.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:<{width}}", each.get_short_help_str(200)) for each in commands]
                )
