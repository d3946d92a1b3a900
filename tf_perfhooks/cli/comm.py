"""`perfhooks comm`."""

from __future__ import annotations

import csv
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Callable

import click

from ..analysis.collectives import summary_of_traffic
from ..analysis.presentation import collectives_text
from ..core.errors import InputError
from ..logs.collectives import comm_file, read_collectives
from .output import console, json_option, print_json
from .tables import show


@click.command()
@click.argument("path")
@click.option("--rank", type=click.IntRange(0), help="Whose file to read in a folder. By default rank 0's.")
@click.option("--group-size", type=click.IntRange(1), help="The group's size, where the file does not tell.")
@click.option(
    "--top", type=click.IntRange(0, 1000), default=10, help="How many of a timeline's tensors to list."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV.")
@json_option
def command(
    path: str, rank: int | None, group_size: int | None, top: int, as_csv: bool, as_json: bool
) -> None:
    """Collectives: counts, times and bandwidths.

    PATH is a CommLogger's folder or file, an AICB CSV file or a Horovod timeline. It may be compressed, or -.
    """
    if as_csv and as_json:
        raise InputError("give --csv or --json, not both")
    file = comm_file(path, rank)
    with _progress_bar(file) as progress:
        summary = summary_of_traffic(read_collectives(file, group_size=group_size, progress=progress), top)
    if as_json:
        print_json(summary)
    elif as_csv:
        csv.writer(sys.stdout, lineterminator="\n").writerows(collectives_text.csv_rows(summary))
        for note in collectives_text.notes(summary):
            click.echo(note, err=True)
    else:
        for block in collectives_text.blocks(summary):
            if isinstance(block, str):
                console().print(block)
            else:
                show([], [block])
                click.echo()


@contextmanager
def _progress_bar(file: str) -> Iterator[Callable[[int], object] | None]:
    if not (sys.stderr.isatty() and os.path.isfile(file)):
        yield None
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Reading", total=os.path.getsize(file))
        yield lambda done: bar.update(task, completed=done)
