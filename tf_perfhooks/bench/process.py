"""Runs one command to its end or its timeout, and leaves none of its processes behind."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

#: What a shell reports for a command that it can't start.
NOT_STARTED = 127
_LOOK_EVERY = 1.0
_GRACE = 3.0


class Exit(NamedTuple):
    #: Negative where a signal ended the process.
    code: int
    duration: float
    #: Why the command did not get to finish, if it did not.
    problem: str | None = None


def run_process(
    words: Sequence[str],
    env: Mapping[str, str],
    cwd: Path | None,
    stdout: IO[bytes],
    stderr: IO[bytes],
    timeout: float | None,
) -> Exit:
    start = time.perf_counter()
    try:
        child = subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={**os.environ, **env},
            cwd=cwd,
            start_new_session=True,
        )
    except OSError as error:
        return Exit(NOT_STARTED, 0.0, f"can't start the command: {error.strerror}")
    tree, ended = _Tree(child.pid), threading.Event()
    duration = 0.0

    def wait() -> None:  # in a thread, since `wait(timeout)` polls and would round the duration up
        nonlocal duration
        child.wait()
        duration = time.perf_counter() - start
        ended.set()

    deadline = start + (timeout or float("inf"))
    try:
        threading.Thread(target=wait, daemon=True).start()
        while not ended.wait(min(_LOOK_EVERY, deadline - time.perf_counter())):
            if time.perf_counter() >= deadline:
                break
            tree.look()
        timed_out = not ended.is_set()
    finally:
        tree.end()
    ended.wait()
    return Exit(child.returncode, duration, f"timed out after {timeout:g} s" if timed_out else None)


class _Tree:
    """A session's processes and their descendants. Launchers give their workers sessions of their own."""

    def __init__(self, session: int) -> None:
        self._session = session
        self._members: set[psutil.Process] = set()

    def look(self) -> set[psutil.Process]:
        """The living members. Each is remembered, since it can't be traced once its parent has gone."""
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self._session:
                    self._members.add(psutil.Process(pid))
        traced: set[psutil.Process] = set()
        for member in sorted(filter(_is_alive, self._members), key=lambda process: process.pid):
            if member not in traced:
                with suppress(psutil.Error):
                    traced.update([member, *member.children(recursive=True)])
        self._members = set(filter(_is_alive, traced))
        return self._members

    def end(self) -> None:
        """Asks first, so that a launcher can end its workers on other hosts."""
        try:
            self._signal_until_gone("terminate", again=False)
        finally:
            self._signal_until_gone("kill", again=True)

    def _signal_until_gone(self, method: str, again: bool) -> None:
        deadline = time.perf_counter() + _GRACE
        told: set[psutil.Process] = set()
        while (alive := self.look()) and time.perf_counter() < deadline:
            for process in alive if again else alive - told:
                with suppress(psutil.Error):
                    getattr(process, method)()
            told |= alive
            time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
