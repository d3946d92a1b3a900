"""Joins the lines that MPICH splits: it tags each write with `[rank] `, also in the middle of a line."""

from __future__ import annotations

import re
from collections import defaultdict

_TAG = re.compile(r"\[(\d{1,9})\] ")
_SPLIT_LINE = re.compile(r"\n\[\d+\] .*\[\d+\] ")


class LineJoiner:
    """An unbuffered `print("rate:", 5)` on two ranks can arrive as `[0] rate:[1] rate:[0]  5`, and so on."""

    def __init__(self, processes: int) -> None:
        self._processes = processes
        self._unfinished: defaultdict[int, list[str]] = defaultdict(list)

    def join(self, lines: str) -> str:
        """The lines that are whole so far. Text without such tags passes unchanged."""
        if not self._unfinished and not _SPLIT_LINE.search(f"\n{lines}"):
            return lines
        *ended, last = lines.split("\n")
        return "".join([*(self._line(f"{line}\n") for line in ended), self._line(last)])

    def rest(self) -> str:
        return "".join(f"\n{self._take(rank)}" for rank in list(self._unfinished))

    def _line(self, line: str) -> str:
        first = _TAG.match(line)
        if not first:
            return line
        rank, start = int(first[1]), first.end()
        for tag in _TAG.finditer(line, start):
            written, other = line[start : tag.start()], int(tag[1])
            # Another rank's number after a word and a space is the program's own, as in "Epoch [1] ".
            if other == rank or (other < self._processes and not (written.endswith(" ") and written.strip())):
                self._unfinished[rank].append(written)
                rank, start = other, tag.end()
        self._unfinished[rank].append(line[start:])
        return self._take(rank)

    def _take(self, rank: int) -> str:
        return f"[{rank}] {''.join(self._unfinished.pop(rank))}"
