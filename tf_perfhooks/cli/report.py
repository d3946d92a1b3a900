"""`perfhooks report`."""

from __future__ import annotations

from pathlib import Path

import click

from ..analysis.report import Report
from .output import json_option, print_json, printable
from .summary import check_output, run_option, warn_of_damage


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("-o", "--output", default="report.html", metavar="FILE", show_default=True)
@run_option
@json_option
def command(paths: tuple[str, ...], output: str, run: int | None, as_json: bool) -> None:
    """One self-contained page of plots. Several runs overlay.

    A PATH is a log, a run's folder, a folder of repeats, or a sweep's results.
    """
    report = Report(paths, run)
    runs = [subject.run for subject in report.subjects]
    check_output(output, runs)
    for each in runs:
        warn_of_damage(each)
    size = Path(output).write_bytes(report.html().encode())
    if as_json:
        print_json({"output": output, "bytes": size, "runs": [subject.name for subject in report.subjects]})
    else:
        click.echo(f"Wrote {printable(output)} ({size / 1e6:.1f} MB)")
