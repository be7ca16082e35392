"""`probe cache`."""

import json

import click

from arithlens.cli.failures import explained
from arithlens.files import cache_folder
from arithlens.runs.cache_folder import KINDS, cached_files
from arithlens.settings.amounts import in_bytes


@click.command()
@click.option("--clear", is_flag=True, help="Delete it. Run folders and downloads are not touched.")
@click.option("--dry-run", is_flag=True, help="With --clear, delete nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the sizes as a JSON list.")
def cache(clear: bool, dry_run: bool, as_json: bool) -> None:
    """Show the size of the activation cache, or clear it."""
    with explained():
        sizes = {}
        for kind in KINDS:
            files = cached_files(kind)
            sizes[kind] = sum(file.stat().st_size for file in files)
            if clear and not dry_run:
                for file in files:
                    file.unlink(missing_ok=True)
    if as_json:
        click.echo(json.dumps([{"kind": kind, "bytes": size} for kind, size in sizes.items()]))
        return
    for kind, size in sizes.items():
        click.echo(f"{kind:<12}{in_bytes(size):>12}")
    verb = "The cache holds"
    if clear:
        verb = "Would clear" if dry_run else "Cleared"
    click.echo(f"{verb} {in_bytes(sum(sizes.values()))} in {cache_folder()}")
