"""`perfhooks summary`, and what the other commands that read logs share with it."""

from __future__ import annotations

from collections.abc import Iterable

import click

from ..analysis.presentation import incident_text, notes, overview
from ..analysis.presentation.document import summary_document
from ..analysis.summary import summary_of
from ..logs.reading import read_run
from ..logs.run import RunLog
from .output import json_option, print_json, say
from .tables import show

run_option = click.option(
    "--run", type=int, metavar="N", help="The run, from 1 or back from -1. Default: the latest that trained."
)


def warn(text: str) -> None:
    say(f"perfhooks: {text}")


def warn_of_damage(runs: Iterable[RunLog]) -> None:
    if skipped := {name: lines for run in runs for name, lines in run.skipped.items()}:
        warn(notes.damage(skipped, sum(map(len, skipped.values()))))


@click.command()
@click.argument("path")
@run_option
@json_option
def command(path: str, run: int | None, as_json: bool) -> None:
    """What happened in a run, where its time went, and what holds it back.

    PATH is a log of any known format, a folder of rank files, or - for stdin.
    """
    summary = summary_of(read_run(path, run))
    if as_json:
        print_json(summary_document(summary))
    else:
        cautions = [("Note", text) for text in notes.cautions(summary)]
        paragraphs = [
            make(summary) for make in (overview.headline, overview.findings, overview.longest_stall)
        ]
        show([incident_text.lines(summary.incident), *paragraphs, cautions], overview.grids(summary))
