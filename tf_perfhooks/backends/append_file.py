"""A file that is only appended to, and the outbox through which it is written."""

from __future__ import annotations

import os
import re
import stat
import sys
from collections import deque
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any

from ..core.errors import Warnings
from ..core.lifecycle import watch_forks
from ..core.outbox import BURST, Sink
from .base import RecordOutbox

if sys.platform != "win32":
    import fcntl

_MOUNTS = "/proc/self/mountinfo"
_NETWORK_TYPES = "nfs|lustre|gpfs|beegfs|ceph|cifs|smb|fuse|9p|virtiofs|wekafs|panfs|afs|dvs"


@cache
def is_on_network(device: int) -> bool:
    """Whether a file's `st_dev` is a file system with a server, which may stop answering at any time."""
    with suppress(OSError), open(_MOUNTS, errors="replace") as mounts:
        line = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - (?:{_NETWORK_TYPES})"
        return bool(re.search(line, mounts.read(), re.MULTILINE))
    return False


def lock_file(fd: int, is_wanted: bool = True) -> None:
    """Takes or releases the lock that a file's writers share, where the file system has one."""
    if sys.platform != "win32":
        try:  # noqa: SIM105  `suppress` is slower than the call
            fcntl.flock(fd, fcntl.LOCK_EX if is_wanted else fcntl.LOCK_UN)
        except OSError:
            pass


def file_version(path: str | os.PathLike[str] | int) -> tuple[int, int] | None:
    """What changes when a file is written to. None if there is no file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class AppendFile(Sink[bytes]):
    """Opens at the first write. Lines reach the operating system whole, so several writers may share a path.

    A file that still has the `file_version` given as `replaces` is emptied first. `is_log` is for lines of
    text that are all different, among which those of other writers may be.
    """

    def __init__(
        self, path: str | os.PathLike[str], replaces: tuple[int, int] | None = None, is_log: bool = True
    ) -> None:
        self.name = self.path = os.path.abspath(path)
        #: Set this to have the next write look whether the file has been deleted.
        self.is_check_due = False
        self.fd: int | None = None
        self.is_file = False
        self._replaces, self._is_log = replaces, is_log
        self._checked_size = -1
        self._warnings = Warnings()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """A child opens the file for itself, or it would share its parent's lock."""
        self._drop_descriptor()
        #: What the disk has refused. It goes before anything else.
        self.unwritten = b""
        self.is_mid_line = False

    def take(self, waiting: deque[bytes]) -> int:
        if self.unwritten:
            self.write(b"")
        count = len(waiting)
        self.write(waiting.popleft() if count == 1 else b"".join([waiting.popleft() for _ in range(count)]))
        if self.is_check_due:
            self.flush()
        return count

    def write(self, lines: bytes) -> None:
        """If this raises, the rest of `lines` is kept in `unwritten`."""
        fd = self.fd
        if fd is None or self.unwritten:
            self.unwritten += lines
            fd = self.fileno()
            lines, self.unwritten = self.unwritten, b""
        try:
            while (written := os.write(fd, lines)) < len(lines):
                lines, self.is_mid_line = lines[written:], True
        except OSError:
            self.unwritten = lines
            raise
        self.is_mid_line = False

    def flush(self) -> None:
        """Brings the file back whole if it has been deleted since the last flush, unless it was done with."""
        self.is_check_due = False
        if self.fd is not None:
            status = os.fstat(self.fd)
            has_grown, self._checked_size = status.st_size != self._checked_size, status.st_size
            is_deleted = self.is_file and not status.st_nlink
            if is_deleted and has_grown and (self._is_log or not os.path.exists(self.path)):
                self._restore(self.fd)

    def fileno(self) -> int:
        if self.fd is None:
            self.fd = self._open()
        return self.fd

    def close(self) -> None:
        """A later write opens the file again, and appends."""
        try:
            self.flush()
        finally:
            self._drop_descriptor()

    def _drop_descriptor(self) -> None:
        fd, self.fd = self.fd, None
        if fd is not None:
            os.close(fd)

    def __del__(self) -> None:
        try:  # noqa: SIM105  at exit, `suppress` may be gone already
            self._drop_descriptor()
        except Exception:
            pass

    def _open(self) -> int:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        is_device = os.path.exists(self.path) and not os.path.isfile(self.path)
        access = os.O_WRONLY if is_device else os.O_RDWR
        fd = os.open(self.path, access | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            status = os.fstat(fd)
            self.is_file = stat.S_ISREG(status.st_mode)
            self.is_local = self.is_file and not is_on_network(status.st_dev)
            if self.is_file and status.st_size:
                if self._replaces and file_version(fd) == self._replaces:
                    os.ftruncate(fd, 0)
                elif self._is_log and not self.is_mid_line and _ends_mid_line(fd, status.st_size):
                    self.unwritten = b"\n" + self.unwritten  # a killed writer's line must not swallow ours
                    self.is_mid_line = True
        except OSError:
            os.close(fd)
            raise
        self._replaces = None
        return fd

    def _restore(self, fd: int) -> None:
        """Another writer of the path may have restored it already, without our latest lines."""
        new = self._open()
        with open(fd, "rb", closefd=False) as deleted, open(new, "a+b") as restored:
            if os.path.samestat(os.fstat(fd), os.fstat(new)):  # some file systems count no links
                return
            lock_file(new)
            deleted.seek(0)
            restored.seek(0)
            present = set(map(hash, restored))
            restored.writelines(line for line in deleted if hash(line) not in present)
            restored.flush()
            lock_file(new, False)
            os.dup2(new, fd, inheritable=False)
        message = f"{self.path} was deleted while it was being written, and has been written again."
        self._warnings.once("deleted", message)


class FileOutbox(RecordOutbox[bytes]):
    """In a burst it appends without taking the turn, which would cost as much as encoding the record."""

    sink: AppendFile

    def put(self, item: bytes, step: Any = None, data: Any = None) -> None:
        now, file = monotonic(), self.sink
        if now < self._direct_until and file.is_local and not (self._waiting or file.is_check_due):
            try:
                written = os.write(file.fd, item)  # type: ignore[arg-type]
            except (OSError, TypeError):  # the next try warns
                written = 0
            if written == len(item):
                self._direct_until = now + BURST
                return
            item, file.is_mid_line = item[written:], bool(written)
        super().put(item, step, data)


def _ends_mid_line(fd: int, size: int) -> bool:
    os.lseek(fd, size - 1, os.SEEK_SET)
    if os.read(fd, 1) == b"\n":
        return False
    os.write(fd, b"")  # waits for a write that another process has under way
    return os.fstat(fd).st_size == size
