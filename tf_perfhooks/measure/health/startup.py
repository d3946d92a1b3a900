"""Watches from a profiler's construction to its first segment, and writes only if that is slow or fails."""

from __future__ import annotations

import os
import weakref

from ...backends.append_file import file_version
from ...core.lifecycle import has_crashed
from ...core.outbox import finish_writing
from ...records import health, keys
from ...records.health import Death
from ..live_run import LiveRun, process_info, runs_in
from ..rank_writer import RankWriter, log_path
from ..ranks import RankInfo, current_rank, is_parameter_server
from ..segment import SegmentSpec
from ..settings import Settings
from .hangs import last_record
from .monitor import Monitor, monitors


class StartupMonitor(Monitor):
    """Gives up if its `owner` is dropped, or if another process writes the log: this one only launched it."""

    def __init__(self, owner: object, settings: Settings) -> None:
        self.owner, self._settings = weakref.ref(owner), settings
        self.has_written = self._is_ending = self._has_dump_files = False
        run = LiveRun(settings.out_dir, None, settings)
        super().__init__(run, self._new_writer(run, current_rank()), settings)

    def end(self, *, is_used: bool = False) -> None:
        self._is_ending = True
        if not is_used:
            self._write(*Death(health.UNUSED, 0, health.SETUP).to_record())
            self._is_dead = True
        self.stop()
        self.writer.release_file()

    def _new_writer(self, run: LiveRun, rank: RankInfo) -> RankWriter:
        path = log_path(self._settings.out_dir, rank)
        self._version = file_version(path)
        return RankWriter(rank, path, run.id, [])

    def _is_superseded(self) -> bool:
        path = self.writer.path or ""
        return file_version(path) != self._version and last_record(path).get(keys.RUN_ID) != self.run.id

    def _write(self, step: str, data: keys.Data) -> None:
        with self._writing:
            if self._is_stopped or (self._is_ending and not self.has_written) or self._is_superseded():
                return
            if not self.has_written:
                if (rank := current_rank()) != self.writer.rank:  # Horovod has been initialised since
                    self.writer = self._new_writer(self.run, rank)
                self.run.world_size = self._settings.world_size or rank.size or 1
                header = self.run.header(rank, self._settings, SegmentSpec(keys.TRAIN))
                if self._is_ending:
                    return
                self.has_written = True
                super()._write(*header.to_record())
                super()._write(*process_info(self._settings).to_record())
            super()._write(step, data)

    def _beat(self, values: dict[str, float]) -> None:
        if not self._is_ending:
            super()._beat(values)

    def _open_dumps(self) -> None:
        if self.has_written and not self._has_dump_files:
            self._has_dump_files = True
            super()._open_dumps()

    def _look(self, seconds: float, *, is_busy: bool) -> None:
        if self.owner() is None or self._is_superseded():
            self.end()
        else:
            self._open_dumps()
            super()._look(seconds, is_busy=is_busy)

    def _at_exit(self) -> None:
        if has_crashed():
            super()._at_exit()
        elif self._process == os.getpid():
            self.end()
            finish_writing()


def watch_startup(owner: object, settings: Settings) -> None:
    """Not where the process has more to show: a run in that folder, or one that is going on elsewhere."""
    folder = settings.out_dir
    is_taken = any(each.run.segments or each.run.home == folder for each in monitors[:])
    if folder and not (is_taken or runs_in(folder) or current_rank().role or is_parameter_server()):
        StartupMonitor(owner, settings).start()


def end_startup(run: LiveRun | None = None, owner: object = None) -> RankWriter | None:
    """Ends the watch of an `owner`, or all when a `run` starts. A new run takes over what was written for it.

    Returns the writer of that.
    """
    taken = None
    for each in monitors[:]:
        if isinstance(each, StartupMonitor) and (run or each.owner() is owner):
            is_used = run is not None and not run.files and each.writer.path == _path_of(run)
            each.end(is_used=is_used)
            if run and is_used and each.has_written:
                run.id, taken = each.run.id, each.writer
    return taken


def _path_of(run: LiveRun) -> str | None:
    return log_path(run.home, current_rank()) if isinstance(run.home, str) else None
