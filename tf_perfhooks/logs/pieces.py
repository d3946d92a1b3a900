"""A file, gzip file or stdin in pieces, for formats whose lines may be of any length."""

from __future__ import annotations

import codecs
import gzip
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Callable, cast

from .source import CHUNK, Source


class Pieces(Source):
    def read(self, progress: Callable[[int], object] | None = None) -> Iterator[bytes]:
        """`progress` is told how many bytes of a file have been read."""
        with nullcontext(sys.stdin.buffer) if self.path == "-" else open(self.path, "rb") as opened:
            file = cast(io.BufferedReader, opened)
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            while piece := self._read(stream):
                if progress and file.seekable():
                    progress(file.tell())
                yield piece


def text_lines(pieces: Iterable[bytes]) -> Iterator[str]:
    """Text that ends at a line's end wherever it can, with every kind of line end as a newline."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), True)
    rest = ""
    for piece in pieces:
        text = rest + decoder.decode(piece)
        end = text.rfind("\n") + 1 or (len(text) if len(text) > CHUNK else 0)
        text, rest = text[:end], text[end:]
        if text:
            yield text
    if rest := rest + decoder.decode(b"", final=True):
        yield rest
