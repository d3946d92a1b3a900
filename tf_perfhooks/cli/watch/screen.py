"""`perfhooks watch` in a terminal."""

from __future__ import annotations

import math
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ...analysis.incidents.state import COMPLETE, RUNNING
from ...analysis.live import curves, text
from ...analysis.live.follower import Snapshot
from ...analysis.live.recent import Curve
from ...analysis.presentation.formatting import Grid, cell, figure
from ...core.terminal import printable

Lines = list[tuple[str, str]]

_LABEL, _VALUE, _GAP = 10, 19, 2
_LONGEST_CELL = 24
_FEWEST_RANKS = 3
_PAST_FINDINGS = 3
_COLOURS = {RUNNING: "green", COMPLETE: "green", None: "yellow"}


class Screen:
    """Makes each frame, and remembers the findings that have passed."""

    def __init__(self, out: Console, path: str) -> None:
        self._out, self._path = out, path
        self._run_id: str | None = None
        self._findings: dict[object, str] = {}

    def frame(self, snapshot: Snapshot | None, remark: str) -> RenderableType:
        if snapshot is None:
            return Text(printable(remark), "yellow")
        colour = _COLOURS.get(snapshot.condition.status, "red")
        title = _line(f"  {text.title(snapshot)}, in {self._path}")
        top: list[RenderableType] = [
            Text.assemble((text.status(snapshot), f"bold {colour}"), title, no_wrap=True, overflow="ellipsis")
        ]
        top += [Text(remark, "yellow")] if remark else []
        incident, findings = text.incident(snapshot), self._finding_lines(snapshot) + text.notes(snapshot)
        # On a low screen the curves shrink first, and then the stack loses its outer frames.
        curve_height = 2
        while True:
            groups = [_labelled(incident, "red"), self._figures(snapshot, curve_height), _labelled(findings)]
            above = Group(*top, "", *(part for group in groups if group.rows for part in (group, "")))
            room = self._out.height - len(self._out.render_lines(above)) - 2
            if room >= min(len(snapshot.ranks), _FEWEST_RANKS):
                break
            if curve_height > 1:
                curve_height = 1
            elif not _drop_outer_frames(incident, _FEWEST_RANKS - room):
                break
        grid, others = text.ranks(snapshot, room)
        return Group(above, self._ranks(grid), *([_line(others, "dim")] if others else []))

    def _finding_lines(self, snapshot: Snapshot) -> Lines:
        if snapshot.run_id != self._run_id:
            self._run_id, self._findings = snapshot.run_id, {}
        current = text.findings(snapshot)
        past = [item for item in self._findings.items() if item[0] not in current][-_PAST_FINDINGS:]
        until = f"until step {snapshot.recent.step or 0:,}"
        self._findings = dict(past) | {key: f"{until}: {lines[0][1]}" for key, lines in current.items()}
        earlier = [] if snapshot.condition.incident else [("Earlier", line) for _, line in reversed(past)]
        return [line for lines in current.values() for line in lines] + earlier

    def _figures(self, snapshot: Snapshot, curve_height: int) -> Table:
        recent, table = snapshot.recent, _labelled([])
        width, progress = self._out.width - _LABEL - _GAP, text.progress(snapshot)
        row = Table.grid(padding=(0, _GAP))
        bar = ProgressBar(
            recent.last_step,
            recent.step or 0,
            max(width - max(len(progress), 46) - _GAP, 1),
            complete_style="green",
        )
        row.add_row(_line(progress.ljust(46)), *([bar] if recent.last_step else []))
        table.add_row("Progress", row)
        for curve, value in (
            (recent.throughput, text.throughput(snapshot)),
            (recent.loss, text.loss(snapshot)),
        ):
            if curve and value:
                label = "Loss" if curve.name == "loss" else curve.name
                table.add_row(_line(label), Group(*self._curve(curve, value, width, curve_height)))
        for label, value in (("Step", text.parts(snapshot)), ("Memory", text.memory(snapshot))):
            if value:
                table.add_row(label, Text(value))
        return table

    def _curve(self, curve: Curve, value: str, width: int, height: int) -> Iterator[Text]:
        """The latest value, with the curve's range under it."""
        blocks = curves.ASCII_BLOCKS if self._out.options.ascii_only else curves.BLOCKS
        left = max(_VALUE, len(value)) + _GAP
        if not (drawing := curves.drawn(curve, width - left, height, blocks)):
            yield _line(value)
            return
        span = f"{figure(drawing.low)} to {figure(drawing.high)}"
        beside = [(value, ""), (span if len(span) < left else "", "dim")]
        for (words, style), row in zip(beside, drawing.rows):
            yield Text.assemble(
                (printable(words).ljust(left), style), (row, "cyan"), no_wrap=True, overflow="crop"
            )

    def _ranks(self, grid: Grid) -> Text:
        """The columns come in the order of their worth, and those that don't fit are left out.

        As a `Table`, they would take most of a frame's time.
        """
        rows = [
            [_line(str(each)) for each in row]
            for row in (grid.headers, *(map(cell, row) for row in grid.rows))
        ]
        columns, used = [], -_GAP
        for index, (header, cells) in enumerate(zip(grid.headers, zip(*rows))):
            longest = self._out.width // 5 if header == "hostname" else _LONGEST_CELL
            width = max(len(header), *(min(each.cell_len, longest) for each in cells))
            if (used := used + width + _GAP) > self._out.width and index:
                break
            for each in cells:
                each.align("left" if index < grid.labels else "right", width)
            columns.append([each.plain for each in cells])
        lines = [(" " * _GAP).join(row) for row in zip(*columns)]
        return Text.assemble(
            (lines[0], "bold"), *(f"\n{line}" for line in lines[1:]), no_wrap=True, overflow="crop"
        )


def _line(words: str, style: str = "") -> Text:
    return Text(printable(words), style, no_wrap=True, overflow="ellipsis")


def _labelled(lines: Lines, colour: str = "") -> Table:
    table = Table.grid(padding=(0, _GAP))
    table.add_column(style=f"bold {colour}", width=_LABEL, no_wrap=True)
    table.add_column(overflow="fold")
    for label, words in lines:
        table.add_row(Text(label), Text(printable(words)))
    return table


def _drop_outer_frames(incident: Lines, count: int) -> bool:
    """Shortens the stack by some lines, down to its last two. False if it can't be shortened."""
    labels = [label for label, _ in incident]
    if "Stack" not in labels:
        return False
    start = labels.index("Stack")
    stop = next(index for index in range(start + 1, len(labels)) if labels[index])
    if (first := min(start + math.ceil(count / 2), stop - 2)) <= start:
        return False
    incident[start : first + 1] = [("Stack", incident[first][1])]
    return True
