"""Prints tables that fit the terminal, and never split a number."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import click
from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from ..analysis.presentation.formatting import Grid, cell
from ..core.terminal import printable
from .output import console

#: A table that would be wider than this many columns gets narrower gaps.
_NARROW = 80
#: A label or a figure up to this long stays on one line, such as a date and time, or a range.
_WHOLE_LABEL, _WHOLE_FIGURE = 16, 30
#: A longer word, such as a path, may be broken.
_WHOLE_WORD = 40


def show(paragraphs: Iterable[Sequence[tuple[str, str]]], grids: Iterable[Grid]) -> None:
    """Prints groups of labelled lines, and then tables."""
    out = console()
    with out.capture() as captured:
        for lines in filter(None, paragraphs):
            out.print(_labelled(lines, out.width), "")
        for grid in grids:
            for drawn in _fitted(grid, out.width):
                out.print(drawn, "")
    click.echo("\n".join(line.rstrip() for line in captured.get().rstrip().split("\n")))


def _labelled(lines: Iterable[tuple[str, str]], room: int, title: str = "") -> Table:
    table = Table.grid(padding=(0, 2))
    table.title, table.title_justify = Text(printable(title), "bold") or None, "left"
    table.add_column(style="bold", min_width=10, max_width=room // 2, overflow="fold")
    table.add_column(overflow="fold")
    for label, text in lines:
        table.add_row(Text(printable(label)), Text(printable(text)))
    return table


class _Column:
    def __init__(self, header: str, values: Iterable[object], is_label: bool) -> None:
        self.header, self.cells, self.is_label = printable(header), list(map(cell, values)), is_label
        #: The width at which nothing is wrapped, and the one at which all that may be wrapped is.
        self.widest = max(map(cell_len, (self.header, *self.cells)))
        whole = _WHOLE_LABEL if is_label else _WHOLE_FIGURE
        pieces = [piece for text in self.cells for piece in ([text] if len(text) <= whole else text.split())]
        self.least = min(max(map(cell_len, (*self.header.split(), *pieces)), default=0), _WHOLE_WORD)


def _fitted(grid: Grid, room: int) -> Iterator[Table]:
    """Narrows the gaps, then wraps words, then continues in further tables, and at last lists each row."""
    columns = [
        _Column(header, (row[index] for row in grid.rows), index < grid.labels)
        for index, header in enumerate(grid.headers)
    ]
    widths = [column.widest for column in columns]
    for gap, limit in ((3, min(_NARROW, room)), (2, room), (1, room)):
        if _total(widths, gap) <= limit:
            yield _table(grid.title, columns, widths, gap, room)
            return
    keys, figures = columns[: grid.labels or 1], columns[grid.labels or 1 :]
    parts = [keys + figures[:1]]
    for column in figures[1:]:
        if _least([*parts[-1], column]) > room:
            parts.append(keys[:])
        parts[-1].append(column)
    size = math.ceil(len(figures) / len(parts)) or 1
    equal_parts = [keys + figures[start : start + size] for start in range(0, len(figures) or 1, size)]
    for choice in (equal_parts, parts):
        if all(_least(part) <= room for part in choice):
            yield from (_table(grid.title, part, _shared(part, room), 2, room) for part in choice)
            return
    for row in range(len(grid.rows)):
        yield _labelled([(column.header, column.cells[row]) for column in columns], room, grid.title)


def _least(columns: list[_Column]) -> int:
    return _total([column.least for column in columns], 2)


def _total(widths: list[int], gap: int) -> int:
    return sum(widths) + gap * (len(widths) - 1)


def _shared(columns: list[_Column], room: int) -> list[int]:
    """Gives the spare room first to the columns that need least of it to be whole."""
    widths = [column.least for column in columns]
    order = sorted(range(len(columns)), key=lambda index: columns[index].widest - widths[index])
    for done, index in enumerate(order):
        share = (room - _total(widths, 2)) // (len(order) - done)
        widths[index] = min(columns[index].widest, widths[index] + share)
    return widths


def _table(title: str, columns: list[_Column], widths: list[int], gap: int, room: int) -> Table:
    table = Table(
        title=Text(printable(title), "bold") or None,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, gap - 1, 0, 0),  # the box adds a space
        min_width=min(len(title), room),
    )
    for column, width in zip(columns, widths):
        table.add_column(
            Text(column.header),
            justify="left" if column.is_label else "right",
            overflow="fold",
            max_width=width or 1,
        )
    for row in zip(*(column.cells for column in columns)):
        table.add_row(*map(Text, row))
    return table
