"""`perfhooks watch` for a file or a pipe."""

from __future__ import annotations

import time

import click

from ...analysis.live import text
from ...analysis.live.follower import Snapshot
from ...core.terminal import printable

#: Seconds between lines while nothing but the figures changes.
_LINE_EVERY = 10.0


class PlainLines:
    """Prints the figures now and then, and each launch, finding and incident once."""

    def __init__(self) -> None:
        self._said: dict[str, object] = {}
        self._findings: set[object] = set()
        self._next_line = 0.0

    def show(self, snapshot: Snapshot | None, remark: str, now: float) -> None:
        if snapshot:
            self._show_run(snapshot, now)
        if self._is_news("remark", remark) and remark:
            _print(remark)

    def _show_run(self, snapshot: Snapshot, now: float) -> None:
        if self._is_news("run", snapshot.run_id):
            self._said, self._findings = {"run": snapshot.run_id}, set()
            _print(f"Run: {text.title(snapshot)}")
        status, recent = text.status(snapshot), snapshot.recent
        is_due = self._is_news("status", (status, bool(recent.summary.throughput))) or now >= self._next_line
        if is_due and self._is_news("line", (status, snapshot.last_write)):
            self._next_line = now + _LINE_EVERY
            _print(text.plain_line(snapshot))
        lines, found, wait = [], snapshot.condition.incident, snapshot.condition.wait
        if self._is_news("incident", found and (found.kind, found.rank, found.suspects)):
            lines += text.incident(snapshot)
        for key, finding in text.findings(snapshot).items():
            if key not in self._findings:
                self._findings.add(key)
                lines += finding
        if self._is_news("notes", (wait and wait[1], recent.summary.missing_ranks)):
            lines += text.notes(snapshot)
        for label, words in lines:
            _print(f"{label}: {words}" if label else f"  {words}")

    def _is_news(self, topic: str, value: object) -> bool:
        is_news, self._said[topic] = self._said.get(topic) != value, value
        return is_news


def _print(line: str) -> None:
    click.echo(f"{time.strftime('%H:%M:%S')} {printable(line)}")
