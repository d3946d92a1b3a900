"""The log formats. A format is one module with `NAME`, `MARKER` and `Reader`, and one entry below."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.errors import InputError
from ..log import ParsedFile
from ..recent import Window, continues_a_run, forget
from ..source import CHUNK, Source
from ..text import Chunk, LineSplitter
from . import nvlog_document, nvlog_lines, stdout, stream
from .captured import LineReader

# Where the start of a file has the markers of several, the first wins.
FORMATS = (stream, stdout, nvlog_lines, nvlog_document)


class NotALog(InputError):
    """A file with no record of any known format."""


class FileParser:
    """Takes a file's bytes as they come, and has a result at any time. The content decides the format."""

    def __init__(self, name: str, is_partial: bool = False) -> None:
        self.name, self._is_partial = name, is_partial
        self._lines = LineSplitter()
        self._reader: LineReader | None = None
        self._problem = "is empty"
        self._better_formats = list(FORMATS)
        #: The lines around the first record, to be read again if a better format shows up among them.
        self._head: list[Chunk] = []
        self._head_size = 0
        self._earlier_parts: dict[str, int] = {}

    def feed(self, data: bytes) -> None:
        if data:
            self._problem = "has no DLLogger or NVLOG records"
        for chunk in self._lines.feed(data):
            self._read(chunk)

    def feed_earlier_part(self, source: Source) -> None:
        last = b"\n"
        for last in source.pieces():
            self.feed(last)
        if source.cut or not last.endswith(b"\n"):
            self.feed(b"\0\n" if source.cut else b"\n")  # a NUL is damage in any format
        self._earlier_parts[source.name] = self._lines.next_line - 1

    def close(self, *, cut: bool = False) -> None:
        """Reads a last line that has no newline. `cut` says that the file's end is known to be lost."""
        rest = self._lines.rest()
        self._read(rest)
        if cut:
            self._problem = "is a compressed file that is cut short or damaged"
        if self._reader:
            contents = self._reader.contents
            if cut:
                contents.skip(rest.first_line)
            elif contents.damaged[-1:] == [rest.first_line]:  # its writer may be at work still
                contents.unfinished_line = contents.damaged.pop()
            self._reader.close(max(rest.first_line - (not rest.lines[0]), 1))

    def forget(self, window: Window) -> None:
        if self._reader:
            forget(self._reader.contents, window)

    def result(self) -> ParsedFile:
        if self._reader is None:
            raise NotALog(f"{self.name} {self._problem}")
        contents = self._reader.result()
        contents.earlier_parts = self._earlier_parts
        for line in self._lines.too_long:
            contents.skip(line)
        if not any(contents.ranks.values()):
            where = f": line {contents.damaged[0]} is damaged" if contents.damaged else ""
            raise NotALog(f"{self.name} has no readable record{where}")
        return contents

    def _read(self, chunk: Chunk) -> None:
        chunks = [chunk]
        if self._better_formats:
            self._head.append(chunk)
            self._head_size += sum(map(len, chunk.lines))
            # A marker may start in the lines before, as that of an indented document does.
            text = b"".join(line for each in self._head[-2:] for line in each.lines).decode()
            if found := next((each for each in self._better_formats if each.MARKER.search(text)), None):
                self._reader, chunks = (
                    found.Reader(ParsedFile(self.name, found.NAME, self._is_partial)),
                    self._head,
                )
                self._better_formats = list(FORMATS[: FORMATS.index(found)])
            if self._head_size > CHUNK or not self._better_formats:
                self._head, self._head_size = [], 0
                self._better_formats = [] if self._reader else list(FORMATS)
        if self._reader:
            for each in chunks:
                self._reader.read(each)


class LogFile:
    """A file, or stdin for `-`. Each `read` parses only the bytes that are new."""

    def __init__(self, path: str, window: Window | None = None, earlier: Sequence[str] = ()) -> None:
        """With a `window`, only the recent records are kept. The `earlier` files hold the log's start."""
        self.window, self._earlier = window, list(earlier)
        self._source = Source(path, window and window.skim)
        self._parser = FileParser(self._source.name, bool(window))
        self._emptied: FileParser | None = None

    def read(self, *, final: bool) -> ParsedFile:
        try:
            while self._earlier:
                self._parser.feed_earlier_part(Source(self._earlier.pop(0)))
            if self._source.was_rewritten():
                self._source = Source(self._source.path, self.window and self.window.skim)
                self._emptied, self._parser = self._parser, FileParser(self._source.name, bool(self.window))
            for piece in self._source.pieces():
                # A run may go on writing to a file that was emptied, and its first records are still needed.
                if self._emptied and self.window and continues_a_run(piece):
                    self._parser, piece = self._emptied, b"\n" + piece
                self._emptied = None
                self._parser.feed(piece)
                if self.window:
                    self._parser.forget(self.window)
        except OSError as error:
            raise InputError(f"{self._source.name}: {error.strerror or error}") from error
        if final:
            self._parser.close(cut=self._source.cut)
        return self._parser.result()


def read_file(path: str) -> ParsedFile:
    return LogFile(path).read(final=True)
