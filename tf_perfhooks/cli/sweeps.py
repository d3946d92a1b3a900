"""What `bench` and `scale` share: their options, the plan, and progress while they run."""

from __future__ import annotations

import re
import shlex
import signal
from collections.abc import Sequence
from typing import Any, Callable, NoReturn

import click
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ..bench.sweep import Document, Sweep, obstacles
from ..bench.variants import Variant
from .extract import say
from .output import cell, console, json_option, print_json, printable

_OPTIONS = (
    click.option("--out", metavar="DIR", help="The results' folder. By default a new one under out/."),
    click.option(
        "--repeats", type=click.IntRange(1), default=1, help="Runs of each variant, taken in turns."
    ),
    click.option("--dry-run", is_flag=True, help="List the variants and their commands, and run nothing."),
    json_option,
)


def sweep_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def show_plan(variants: Sequence[Variant], as_json: bool) -> None:
    for obstacle in obstacles(variants):
        say(f"warning: {obstacle}")
    records = [variant.record() for variant in variants]
    if as_json:
        print_json({"variants": records})
        return
    for record in records:
        words = [*(f"{name}={value}" for name, value in record["env"].items()), *record["command"]]
        click.echo(f"{printable(record['name'])}\n    {printable(' '.join(map(_quoted, words)))}")


def _quoted(word: str) -> str:
    """Quotes as for a shell, but leaves variables and `{out}` bare."""
    bare = re.sub(r"\$\w+|\$?\{\w+\}", "_", word)
    return word if shlex.quote(bare) == bare else shlex.quote(word)


def run_with_progress(sweep: Sweep) -> Document:
    """Prints a line for each repeat, on stderr."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(number, _leave)
    errors, total = console(stderr=True), len(sweep.schedule)
    say(f"Writing to {sweep.out}")
    columns = (SpinnerColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
    repeats = iter(sweep)
    for done, (variant, repeat_number) in enumerate(sweep.schedule):
        label = f"{variant.name} repeat {repeat_number}"
        with Progress(
            *columns,
            TimeElapsedColumn(),
            console=errors,
            transient=True,
            refresh_per_second=2,
            disable=not errors.is_terminal,
        ) as progress:
            progress.add_task(printable(label), total=total, completed=done)
            _, repeat = next(repeats)
        _tell(f"[{done + 1}/{total}] {label}", repeat, sweep)
    return sweep.results()


def _tell(label: str, repeat: Document, sweep: Sweep) -> None:
    if not repeat["problems"]:
        rate = "".join(f", throughput {cell(v)}" for v in repeat["results"].get("throughput", {}).values())
        say(f"{label}: passed in {repeat['duration']:.1f} s{rate}")
        return
    say(f"{label}: FAILED: {'; '.join(repeat['problems'])}")
    if repeat["stderr_tail"]:
        say(f"  The end of {sweep.out / repeat['folder'] / 'stderr'}:")
        for line in repeat["stderr_tail"].splitlines():
            say(f"  | {line.expandtabs()}")


def _leave(number: int, _: object) -> NoReturn:
    """Unwinds, so that the running command's processes are ended too."""
    raise SystemExit(128 + number)
