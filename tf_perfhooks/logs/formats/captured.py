"""Finds records in captured output, among progress bars and the rank tags of launchers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Callable, ClassVar

from ..log import ParsedFile
from ..rank_tags import DATE, STREAM_TAG, MpichJoiner, OpenMpiJoiner, rank_in
from ..text import Chunk
from .containers import ContainerLines
from .printed_blocks import Unmatched, leading_tag

_START_OF_OTHER_OUTPUT = re.compile(rf"\r|(?:{DATE})?{STREAM_TAG.pattern}")
_UNUSUAL = re.compile(r"[\r\x00\x1b]|<std")
_FEWEST_LINES, _MOST_SAMPLES = 32, 16
_COLOUR = re.compile(r"\x1b\[[\d;]{0,40}[A-Za-z]")


class LineReader:
    """The base of each format's `Reader`. It gives each line as the program printed it."""

    #: Matches where the format has text that looks like a tag of MPICH.
    OWN_BRACKETS: ClassVar[re.Pattern[str] | None] = None

    def __init__(self, contents: ParsedFile) -> None:
        self.contents = contents
        own = self.OWN_BRACKETS
        self._container = ContainerLines()
        self._open_mpi = OpenMpiJoiner()
        self._mpich = MpichJoiner(lambda tag, _: bool(own and own.match(tag.string, tag.start())))

    def read(self, chunk: Chunk) -> None:
        for number, line in enumerate(chunk.lines, chunk.first_line):
            self.read_captured(number, line.decode())

    def read_captured(self, number: int, line: str) -> None:
        try:
            lines = self._container.unwrap(line)
        except ValueError:
            self.contents.skip(number)
        else:
            for each in lines:
                self.read_line(number, self._joined(each))

    def read_line(self, number: int, line: str) -> None:
        raise NotImplementedError

    def _joined(self, line: str) -> str:
        if "<std" in line:
            return self._open_mpi.join(line)
        return self._mpich.join(line) if line.startswith("[") else line

    def close(self, last_line: int) -> None:
        for line in self._container.rest():
            self.read_line(last_line, self._joined(line))
        for line in (*self._open_mpi.rest(), *self._mpich.rest()):
            self.read_line(last_line, line)
        for records in self.contents.ranks.values():
            records.flush()

    def result(self) -> ParsedFile:
        return self.contents


class PrintedReader(LineReader):
    """For records that are printed as plain text, and end where other output starts."""

    #: Matches the start of a record.
    START: ClassVar[re.Pattern[str]]
    #: Matches what is left of a damaged record.
    REMAINS: ClassVar[re.Pattern[str]]

    def read(self, chunk: Chunk) -> None:
        """Lines like a sample are read together, unless a launcher has split some."""
        left: Iterable[int] = range(len(chunk.lines))
        if len(chunk.lines) >= _FEWEST_LINES:
            with suppress(ValueError):  # what looked like a number or a date is none
                lines = Unmatched(chunk.lines)
                batches = list(self._batches(chunk, lines))
                text = lines.text.decode()
                if not any(each.may_join(text) for each in (self._container, self._open_mpi, self._mpich)):
                    left = lines.indices.tolist()
                    for add in batches:
                        add()
        for index in left:
            self.read_captured(chunk.first_line + index, chunk.lines[index].decode())

    def _batches(self, chunk: Chunk, lines: Unmatched) -> Iterator[Callable[[], None]]:
        for attempt in range(_MOST_SAMPLES):
            if len(lines.indices) < _FEWEST_LINES:
                return
            line = chunk.lines[lines.indices[attempt * 7919 % len(lines.indices)]].decode().rstrip("\r\n")
            start = self.START.search(line)
            if not start or (tag := leading_tag(line, start.start())) is None:
                continue
            text = line[start.end() :]
            is_usual = not (_UNUSUAL.search(text) or self.START.search(text) or (tag and "] " in text))
            if is_usual and (add := self.take_alike(lines, chunk.first_line, tag, start, text)):
                yield add

    def take_alike(
        self, lines: Unmatched, first_line: int, tag: str, start: re.Match[str], text: str
    ) -> Callable[[], None] | None:
        """Takes the lines that are like this record, and gives the call that adds them to the contents."""
        raise NotImplementedError

    def read_line(self, number: int, line: str) -> None:
        has_end, line = line.endswith("\n"), line.rstrip("\r\n")
        line = _COLOUR.sub("", line) if "\x1b" in line else line
        matches = list(self.START.finditer(line))
        starts = [*(match.start() for match in matches), len(line)]
        if self.REMAINS.search(line, 0, starts[0]):
            self.contents.skip(number)
        rank, done = 0, 0
        for match, end in zip(matches, starts[1:]):
            rank = rank_in(line[done : match.start()], rank)
            text = line[match.end() : end]
            if ("<std" in text or "\r" in text) and (other := _START_OF_OTHER_OUTPUT.search(text)):
                text = text[: other.start()]
            done = match.end() + len(text)
            try:
                self.read_record(number, rank, match, text, done == len(line) and not has_end)
            except ValueError:
                self.contents.skip(number)

    def read_record(self, line: int, rank: int, start: re.Match[str], text: str, ends_file: bool) -> None:
        """Raises ValueError for a damaged record."""
        raise NotImplementedError
