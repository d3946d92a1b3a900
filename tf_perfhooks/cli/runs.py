"""`perfhooks runs`."""

from __future__ import annotations

import click

from ..analysis.listing import list_runs, runs_under
from ..analysis.presentation import listing_text
from ..core.terminal import printable
from .output import json_option, print_json
from .summary import warn
from .tables import show


@click.command()
@click.argument("path")
@json_option
def command(path: str, as_json: bool) -> None:
    """One row for each run, with the parameters that differ.

    PATH is a log, a run's folder, or a tree of such folders.
    """
    runs = list_runs(runs_under(path, warn))
    if as_json:
        print_json({"runs": runs})
    else:
        show([], listing_text.grids(runs, path))
        click.echo(f"\n{printable(listing_text.how_to_select(runs))}")
