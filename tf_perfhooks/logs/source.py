"""The bytes of a file, a compressed file or stdin."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import IO, Any, Callable

from xopen import xopen

CHUNK = 1 << 19
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
# A decompressor that meets the cut drops what it has unpacked for that call.
_UNPACKED_AT_ONCE = 1 << 10
# A new file may get the inode of a deleted one, but its first record has another time.
_HEAD = 256


def head_of(path: str) -> bytes:
    """The start of a file's content, which tells a copy from another log."""
    return next(Source(path).pieces(), b"")[:_HEAD]


class Source:
    """A path, or stdin for `-`."""

    def __init__(self, path: str, skim: Callable[[IO[bytes]], bytes] | None = None) -> None:
        """`skim` may move the file forward before it is first read, and give a part of what it passed."""
        self.path, self._skim = path, skim
        self.name = "stdin" if path == "-" else path
        #: Whether it is compressed, and cut short or damaged. It is read as far as it goes.
        self.cut = False
        self._offset = self._inode = 0
        self._head = b""
        self._is_compressed = False

    def pieces(self, progress: Callable[[int], object] | None = None) -> Iterator[bytes]:
        """The bytes that no earlier call gave. `progress` is told how far the file has been read."""
        file: Any
        with nullcontext(sys.stdin.buffer) if self.path == "-" else open(self.path, "rb") as file:
            if self.path != "-":
                file.raw.name = ""  # or xopen would trust the name over the content
                self._inode = os.fstat(file.fileno()).st_ino
                if len(self._head) < _HEAD:
                    self._head = file.peek()[:_HEAD]
                if self._skim and not self._offset and (passed := self._skim(file)):
                    self._offset = file.tell()
                    yield passed
            if self._offset:
                file.seek(self._offset)
            stream = file if self._offset else xopen(file, "rb", threads=0)
            self._is_compressed |= stream is not file
            while piece := self._unpack(stream) if self._is_compressed else stream.read(CHUNK):
                self._offset = file.tell() if file.seekable() else 0
                if progress and self._offset:
                    progress(self._offset)
                yield piece

    def was_rewritten(self) -> bool:
        """Whether the file has changed so that reading can't go on where it stopped."""
        if not (self._offset and self._inode):
            return False
        with open(self.path, "rb", buffering=0) as file:
            now, head = os.fstat(file.fileno()), file.read(len(self._head))
        grown = now.st_size - self._offset
        return (
            (now.st_ino, head) != (self._inode, self._head)
            or grown < 0
            or (grown > 0 and self._is_compressed)
        )

    def _unpack(self, stream: Any) -> bytes:
        data = bytearray()
        try:
            while len(data) < CHUNK and not self.cut and (piece := stream.read1(_UNPACKED_AT_ONCE)):
                data += piece
        except Exception:  # each compression library has errors of its own
            self.cut = True
        return bytes(data)
