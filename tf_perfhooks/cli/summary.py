"""`perfhooks summary`."""

from __future__ import annotations

import click
from rich.table import Table
from rich.text import Text

from ..analysis import overview
from ..logs import read_log
from .output import console, json_option, print_json, printable, table

run_option = click.option(
    "--run", type=int, metavar="N", help="The run, from 1 or back from -1. Default: the latest that trained."
)


def labelled(lines: list[tuple[str, str]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", min_width=10, no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in lines:
        grid.add_row(Text(label), Text(printable(text)))
    return grid


@click.command()
@click.argument("path")
@run_option
@json_option
def command(path: str, run: int | None, as_json: bool) -> None:
    """What happened in a run, where its time went, and what holds it back.

    PATH is a log of any known format, a folder of rank files, or - for stdin.
    """
    summary = read_log(path, run).summary()
    if as_json:
        print_json(summary)
        return
    out = console()
    notes = [("Note", text) for text in overview.cautions(summary)]
    for lines in (overview.headline(summary), overview.findings(summary), notes):
        if lines:
            out.print(labelled(lines), "")
    for grid in overview.grids(summary):
        out.print(table(grid.headers, grid.rows, grid.title, grid.labels))
