"""Where one process's records go: its own file, and on rank 0 the user's backends."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Callable, Union

from ..backends.background import Background
from ..backends.base import Verbosity
from ..backends.fanout import Fanout
from ..backends.json_stream import JSONStreamBackend
from ..backends.progress import ProgressBackend
from ..core.errors import WrongArgument, warn
from ..core.lifecycle import at_exit
from ..core.outbox import finish_writing
from ..records import keys
from .ranks import RankInfo

Backends = Union[Iterable[Any], Callable[[], Iterable[Any]]]
Folder = Union[str, "os.PathLike[str]", None]

# Once this process has written to a folder, trouble with it is a fault in mid-run and no wrong argument.
_folders_in_use: set[str] = set()
# The user's backends that are still to be closed at exit, each once however many profilers it has served.
_unclosed: dict[int, Any] = {}


class RankWriter(Fanout):
    """Takes one run's records on one rank."""

    def __init__(self, rank: RankInfo, path: str | None, run_id: str | None, others: list[Any]) -> None:
        self.rank, self.path, self.run_id = rank, path, run_id
        self._file = [JSONStreamBackend(Verbosity.VERBOSE, path, append=True, run_id=run_id)] if path else []
        self._others = others
        self._described: set[str] = set()
        super().__init__([*self._file, *others])
        self._file_alone = Fanout(self._file)
        self.count_time_from(self)

    def log_to_file(self, step: Any, data: Mapping[str, Any]) -> None:
        """Unlike the other methods, this may be called from any thread."""
        self._file_alone.log(step, data)

    def count_time_from(self, earlier: RankWriter) -> None:
        """Goes on with the `elapsedtime` of a writer that has begun the same run."""
        self._start = self._file_alone._start = earlier._start

    def describe(self, metric: str, metadata: Mapping[str, object]) -> None:
        """Writes a metric's METADATA record, the first time only."""
        if metric not in self._described:
            self._described.add(metric)
            self.metadata(metric, metadata)

    @contextmanager
    def only(self, *, file: bool, others: bool) -> Iterator[None]:
        """Sends the block's records to the file, the other backends, or both."""
        self.backends = self._file * file + self._others * others
        try:
            yield
        finally:
            self.backends = self._file + self._others

    def release_files(self) -> None:
        """Flushes, and holds no file open until the next record."""
        self.flush()
        self.release_file()

    def release_file(self) -> None:
        self._file_alone._call_all("close")


class Outputs:
    """A profiler's folder and backends. Nothing is opened or constructed until the first `writer`."""

    def __init__(
        self, folder: Folder, backends: Backends | None, default: Any, stem: str = "dllogger"
    ) -> None:
        self._folder, self._backends, self._default, self._stem = folder, backends, default, stem
        self._given: list[Any] = []
        self._others: list[Any] | None = None
        self._writer: RankWriter | None = None

    def writer(self, rank: RankInfo, run_id: str | None = None) -> RankWriter:
        """The same writer for as long as the rank and the run stay the same."""
        if self._writer is None or (self._writer.rank, self._writer.run_id) != (rank, run_id):
            self._writer = RankWriter(rank, self._path(rank), run_id, self._chiefs() if rank.is_chief else [])
        return self._writer

    def close(self) -> None:
        for backend in self._given:
            _unclosed.pop(id(backend), None)
        if self._writer is not None:
            self._writer.close()
            finish_writing()

    def _path(self, rank: RankInfo) -> str | None:
        if self._folder is None:
            return None
        folder = os.fspath(self._folder)
        path = log_path(folder, rank, self._stem)
        if folder not in _folders_in_use:
            if os.path.exists(path) and (os.path.isdir(path) or not os.access(path, os.W_OK)):
                raise WrongArgument(PermissionError(f"can't write the log {path}: choose another out_dir"))
            _folders_in_use.add(folder)
        return path

    def _chiefs(self) -> list[Any]:
        if self._backends is None:
            return self._told_of_folder([self._default])
        if self._others is None:
            self._given = self._told_of_folder(self._construct(self._backends))
            self._others = [
                each if getattr(each, "inline", False) else Background(each) for each in self._given
            ]
            _unclosed.update(zip(map(id, self._given), self._others))
            at_exit(_close_backends)
        return self._others

    def _told_of_folder(self, backends: list[Any]) -> list[Any]:
        for backend in backends:
            if isinstance(backend, ProgressBackend):
                backend.log_folder = os.fspath(self._folder) if self._folder else None
        return backends

    def _construct(self, backends: Backends) -> list[Any]:
        try:
            return _listed(backends() if callable(backends) else backends)
        except Exception as error:
            if self._writer is None:
                raise WrongArgument(error) from None
            warn(f"backends= failed with {error!r} when this process became rank 0. Training goes on.")
            return []


def log_path(folder: Folder, rank: RankInfo, stem: str = "dllogger") -> str:
    return os.path.join(folder or "", keys.log_file_name(rank.role or rank.rank, stem))


def _close_backends() -> None:
    backends = list(_unclosed.values())
    _unclosed.clear()
    Fanout(backends).close()


def writable_folder(out_dir: Folder) -> str | None:
    """Makes the folder, and returns its absolute path."""
    if out_dir is None:
        return None
    given = os.fspath(out_dir)
    if "://" in given:
        raise ValueError(
            f"out_dir must be a local folder, not a {given.partition('://')[0]}:// URL: each step is "
            "appended to the log at once, which an object store can't do. Copy the folder there afterwards."
        )
    folder = os.path.realpath(os.path.expanduser(given))
    if folder in _folders_in_use:
        return folder
    try:
        os.makedirs(folder, exist_ok=True)
        probe = os.path.join(folder, f".perfhooks-{os.urandom(8).hex()}")
        os.close(os.open(probe, os.O_CREAT | os.O_WRONLY))
        os.unlink(probe)
    except OSError as error:
        cause = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise type(error)(f"can't write to out_dir {given!r}: {cause}") from None
    return folder


def checked_backends(backends: Backends | None) -> Backends | None:
    """A function that returns the backends is checked only when rank 0 calls it."""
    return backends if backends is None or callable(backends) else _listed(backends)


def _listed(backends: Any) -> list[Any]:
    if isinstance(backends, str) or not isinstance(backends, Iterable):
        raise TypeError(
            f"backends must be a list of backends, or a function that returns one, not {backends!r}"
        )
    listed = list(backends)
    for backend in listed:
        if isinstance(backend, type) or not (hasattr(backend, "log") and hasattr(backend, "verbosity")):
            raise TypeError(f"{backend!r} is not a backend: pass an object with `log` and `verbosity`")
    return listed
