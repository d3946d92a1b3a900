"""`perfhooks watch`."""

from __future__ import annotations

import math
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Callable, Optional

import click
import psutil
from rich.console import RenderableType
from rich.live import Live

from ...analysis.live.ending import Ending
from ...analysis.live.follower import Follower, Snapshot
from ...core.errors import InputError
from ..output import console
from .lines import PlainLines
from .screen import Screen

#: What a shell reports of a command whose reader has left.
_BROKEN_PIPE = 141
_ENDS: dict[bool | None, str] = {True: "The run has ended cleanly.", False: "The run has hung or died."}
_SECONDS = click.FloatRange(0, 1e6)

_Show = Callable[[Optional[Snapshot], str, float], None]


@click.command()
@click.argument("path")
@click.option(
    "--until-end", is_flag=True, help="Exit with 0 after a clean end, and 1 after a hang or a death."
)
@click.option(
    "--pid",
    type=click.IntRange(1, 2**31 - 1),
    help="The job's launcher. The run is over when it is. Implies --until-end.",
)
@click.option(
    "--grace",
    type=_SECONDS,
    default=30,
    metavar="SECONDS",
    help="How long an end must last to count, while the run may still go on. Default: 30.",
)
@click.option(
    "--wait",
    type=_SECONDS,
    default=120,
    metavar="SECONDS",
    help="How long to wait for a new launch, if the run had already ended. Default: 120.",
)
@click.option(
    "--interval",
    type=click.FloatRange(0.01, 3600),
    default=1,
    metavar="SECONDS",
    help="The time between refreshes. Default: 1.",
)
def command(path: str, until_end: bool, pid: int | None, grace: float, wait: float, interval: float) -> int:
    """Follow a running job.

    PATH is its folder or one rank's file, and need not be there yet. Without a terminal, this prints lines.
    """
    if math.isnan(grace + wait + interval):
        raise InputError("--grace, --wait and --interval take a number of seconds")
    follower, ending = Follower(path), Ending(grace, wait) if until_end or pid else None
    is_launcher_running = _launcher(pid)
    with _view(path) as show:
        while True:
            has_launcher, now = is_launcher_running(), time.monotonic()  # first, so that no record is missed
            snapshot = follower.refresh(now)
            is_clean = ending.is_clean(snapshot, now, has_launcher) if ending else None
            if pid and snapshot and not snapshot.was_seen_alive:
                snapshot = None  # an earlier launch's incident does not belong in this job's output
            remark = _ENDS.get(is_clean) or (ending.doubt if ending else "")
            show(snapshot, remark or ("" if snapshot else follower.lack), now)
            if is_clean is not None:
                return 0 if is_clean else 1
            if _has_reader_left():
                return _BROKEN_PIPE if ending else 0
            time.sleep(interval)


def _launcher(pid: int | None) -> Callable[[], bool | None]:
    """Says whether the process is still running, or None without one."""
    process = None
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid) if pid else None

    def is_running() -> bool | None:
        with suppress(psutil.NoSuchProcess):
            if process:
                return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return False if pid else None

    return is_running


@contextmanager
def _view(path: str) -> Iterator[_Show]:
    out = console()
    if not sys.stdout.isatty() or out.is_dumb_terminal:
        yield PlainLines().show
        return
    screen, live = Screen(out, path), Live(console=out, screen=True, auto_refresh=False)
    frames: list[RenderableType] = []

    def show(snapshot: Snapshot | None, remark: str, now: float) -> None:
        frames[:] = [screen.frame(snapshot, remark)]
        live.update(frames[0], refresh=True)

    # Or the terminal would be left on its second screen, without a cursor.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with live:
            yield show
    finally:
        signal.signal(signal.SIGTERM, before)
        out.print(*frames)


def _has_reader_left() -> bool:
    """A pipe tells also while there is nothing to write."""
    with suppress(OSError, ValueError, AttributeError):  # it has no descriptor, or the system no `poll`
        poll = select.poll()
        poll.register(sys.stdout.fileno(), select.POLLERR)
        if poll.poll(0):
            return True
    return bool(getattr(sys.stdout.buffer, "has_failed", False))
