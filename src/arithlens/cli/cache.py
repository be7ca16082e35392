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
        files = {kind: cached_files(kind) for kind in KINDS}
        sizes = {kind: sum(path.stat().st_size for path in found) for kind, found in files.items()}
        cleared = clear and not dry_run
        for path in (path for found in files.values() for path in found if cleared):
            path.unlink(missing_ok=True)
    if as_json:
        click.echo(json.dumps([{"kind": kind, "bytes": size} for kind, size in sizes.items()]))
        return
    for kind, size in sizes.items():
        click.echo(f"{kind:<12}{in_bytes(size):>12}")
    verb = "Cleared" if cleared else "Would clear" if clear else "The cache holds"
    click.echo(f"{verb} {in_bytes(sum(sizes.values()))} in {cache_folder()}")
