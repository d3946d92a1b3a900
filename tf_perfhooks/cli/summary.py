"""`perfhooks summary`, and what the other commands that read logs share with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..analysis.presentation import incident_text, notes, overview
from ..analysis.presentation.document import summary_document
from ..analysis.presentation.formatting import Grid
from ..analysis.summary import summary_of
from ..core.terminal import printable
from ..logs.reading import read_run
from ..logs.run import RunLog
from .output import console, json_option, print_json, say, table

#: A table that would be wider than this many columns gets narrower gaps.
_NARROW = 80

run_option = click.option(
    "--run", type=int, metavar="N", help="The run, from 1 or back from -1. Default: the latest that trained."
)


def show(paragraphs: Iterable[list[tuple[str, str]]], grids: Iterable[Grid]) -> None:
    """Prints groups of labelled lines, and then tables."""
    out = console()
    with out.capture() as captured:
        for lines in filter(None, paragraphs):
            labelled = Table.grid(padding=(0, 2))
            labelled.add_column(style="bold", min_width=10, no_wrap=True)
            labelled.add_column(overflow="fold")
            for label, text in lines:
                labelled.add_row(Text(label), Text(printable(text)))
            out.print(labelled, "")
        for grid in grids:
            for drawn in _fitted(grid, out):
                out.print(drawn, "")
    click.echo("\n".join(line.rstrip() for line in captured.get().rstrip().split("\n")))


def _fitted(grid: Grid, out: Console) -> Iterator[Table]:
    """Narrows the gaps of a wide table, and then continues it in a second one, before any word is cut."""

    def drawn(columns: list[int], padding: int) -> tuple[Table, int]:
        headers, *rows = ([row[index] for index in columns] for row in (grid.headers, *grid.rows))
        result = table(grid._replace(headers=headers, rows=rows))
        result.show_edge, result.min_width = False, len(grid.title)
        if padding < 2:
            result.padding, result.pad_edge = (0, padding, 0, 0), False
        return result, out.measure(result, options=out.options.update_width(10_000)).maximum

    every = list(range(len(grid.headers)))
    for padding, limit in ((2, min(_NARROW, out.width)), (1, out.width), (0, out.width)):
        result, width = drawn(every, padding)
        if width <= limit:
            yield result
            return
    labels, figures = every[: grid.labels], every[grid.labels :]
    halves = [
        drawn(labels + half, 1) for half in (figures[: len(figures) // 2], figures[len(figures) // 2 :])
    ]
    if len(figures) > 3 and all(width <= out.width for _, width in halves):
        yield from (half for half, _ in halves)
    else:
        yield drawn(every, 1)[0]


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
