"""Click commands whose --help has sections."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import click

from arithlens.glossary import FirstUses


class SectionedCommand(click.Command):
    def __init__(
        self, name: str | None, sections: Mapping[str, Sequence[click.Parameter]], **rest: Any
    ):
        params = list(chain.from_iterable(sections.values()))
        super().__init__(name, params=params, **rest)
        self._sections = sections

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Warn of a repeated flag whose last value wins, since in other commands it is a list."""
        _, _, typed_params = self.make_parser(ctx).parse_args(list(args))
        for param, count in Counter(typed_params).items():
            if count > 1 and not (param.multiple or ctx.resilient_parsing):
                click.echo(
                    f"Warning: {param.opts[0]} takes one value here. The last is used.", err=True
                )
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, params in self._sections.items():
            records = [p.get_help_record(ctx) for p in params if isinstance(p, click.Option)]
            rows = [record for record in records if record]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=26)
        option_texts = [getattr(param, "help", None) or "" for param in self.params]
        new_terms = FirstUses()
        if terms := new_terms([self.help or "", *option_texts]):
            with formatter.section("Terms"):
                formatter.write_dl([(term.name, term.meaning) for term in terms], col_max=26)


class SectionedGroup(click.Group):
    def __init__(
        self, name: str | None, sections: Mapping[str, Sequence[click.Command]], **rest: Any
    ):
        commands = list(chain.from_iterable(sections.values()))
        super().__init__(name, commands=commands, **rest)
        self._sections = sections

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in self._sections.items():
            rows = [
                (f"{command.name:<{width}}", command.get_short_help_str(200))
                for command in commands
            ]
            with formatter.section(title):
                formatter.write_dl(rows)
