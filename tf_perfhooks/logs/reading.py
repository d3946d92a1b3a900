"""From a path to its runs: which files, and which ranks belong to each run."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from ..core.errors import InputError
from ..records import keys
from .formats import LogFile, NotALog
from .grouping.merging import continued_runs, evaluators_by_lead, merge
from .grouping.splitting import split_runs
from .log import TRAINING, ParsedFile
from .rank import RankRun
from .recent import Window
from .run import RunLog
from .source import COMPRESSED_SUFFIXES, head_of

_LOG_FILE = re.compile(
    rf"dllogger(?:\.rank(\d+)|\.(evaluator))?\.json(?:{'|'.join(map(re.escape, COMPRESSED_SUFFIXES))})?"
)
#: A follower asks for the same paths at each refresh.
_path = lru_cache(maxsize=1 << 14)(Path)


def read_run(path: str | os.PathLike[str], run: int | None = None) -> RunLog:
    """Reads a log file of any known format, a folder of rank files, or stdin for `-`.

    `run` counts from 1, or back from -1. The default is the latest run that trained.
    """
    runs = read_runs(path)
    if run is None:
        return default_run(runs)
    if not 1 <= abs(run) <= len(runs):
        held = "only run 1" if len(runs) == 1 else f"runs 1 to {len(runs)}"
        raise InputError(f"{runs[0].path} has no run {run}: it holds {held}")
    return runs[run - 1 if run > 0 else run]


def read_runs(path: str | os.PathLike[str]) -> list[RunLog]:
    """Every run of a file or folder, in the order in which they began. Each file is read once."""
    return LogReader(path).read(final=True)


def default_run(runs: list[RunLog]) -> RunLog:
    """The run that trained last or hung or died trying, else the last with any step, else the last."""
    candidates = (
        [run for run in runs if any(TRAINING in rank.blocks or _failed_to_start(rank) for rank in run.ranks)]
        or [run for run in runs if run.lead.blocks.keys() - {keys.SYSTEM}]
        or runs
    )
    # Only the order within a file is sure: hosts' clocks differ, and ranks may run trials of their own.
    lowest = min((run.lead for run in candidates), key=lambda lead: lead.rank)
    own = [run for run in candidates if (run.lead.contents, run.lead.tag) == (lowest.contents, lowest.tag)]
    latest = max(own, key=_last_position)
    for run in candidates if len(own) < len(candidates) else ():
        if run not in own and any(map(run.lead.follows, latest.ranks)):
            latest = run
    return latest


def _failed_to_start(rank: RankRun) -> bool:
    return rank.is_in_trouble and all(each.level == TRAINING for each in rank.segments)


def _last_position(run: RunLog) -> float:
    steps = (int(block.position[-1]) for block in run.lead.blocks.get(TRAINING, ()))
    return max(steps, default=run.lead.position)


def log_files(folder: Path) -> list[Path]:
    """The profiler's files in a folder, by rank, with the evaluator's last."""
    return [folder / names[0] for names in _log_names(folder)]


def _log_names(folder: Path | str) -> list[list[str]]:
    """For each rank, its plain file before any compressed ones."""
    found: defaultdict[tuple[bool, int], list[str]] = defaultdict(list)
    for name in sorted(os.listdir(folder)):
        if match := _LOG_FILE.fullmatch(name):
            found[bool(match[2]), int(match[1] or 0)].append(name)
    return [found[key] for key in sorted(found)]


def _parts(paths: list[str]) -> list[str]:
    """One rank's files in the order of their writing, without copies.

    A launch that finds its log compressed starts a new plain one.
    """
    if len(paths) == 1:
        return paths
    try:
        heads: dict[str, bytes] = {}
        for path in paths:
            if (head := head_of(path)) and not any(
                each.startswith(head) or head.startswith(each) for each in heads.values()
            ):
                heads[path] = head
        return sorted(heads, key=lambda path: (path.endswith(".json"), os.path.getmtime(path))) or paths[:1]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror or error}") from error


class LogReader:
    """Follows a file or a folder that may still grow."""

    def __init__(self, path: str | os.PathLike[str], *, recent: bool = False) -> None:
        """With `recent`, the runs have only their start and their last records, however long they get."""
        self.path, self._is_recent = os.fspath(path), recent
        self._files: dict[str, LogFile] = {}

    def read(self, *, final: bool = False) -> list[RunLog]:
        """Reads the bytes that are new, and gives all runs so far. Raises `NotALog` until there is one.

        A last line without a newline waits for its end, unless this is the `final` call.
        """
        is_folder = self.path != "-" and os.path.isdir(self.path)
        names = _log_names(self.path) if is_folder else []
        # A follower has no use for what was compressed before the plain file began.
        paths = [
            [str(_path(self.path, name)) for name in each[: 1 if self._is_recent else None]] for each in names
        ]
        paths = list(map(_parts, paths)) if is_folder else [[self.path]]
        if not paths:
            raise NotALog(
                f"{self.path} holds no dllogger.json. Give the folder that does, or the log file itself."
            )
        window = Window.for_one_of(len(paths)) if self._is_recent else None
        self._files = {
            path: self._files.get(path) or LogFile(path, window, earlier) for *earlier, path in paths
        }
        ranks: list[ParsedFile] = []
        evaluators: list[RankRun] = []
        notes = []
        for path, file in self._files.items():
            file.window = window
            try:
                contents = file.read(final=final)
            except NotALog as error:  # a rank that died before its first record
                notes.append(str(error))
                continue
            if contents.unfinished_line:
                notes.append(f"The last line of {contents.name} is half written, and is left out")
            if ".evaluator." in os.path.basename(path) and ranks:
                evaluators += [run for runs in _split([contents], {}) for run in runs]
            else:
                ranks.append(contents)
        if not (runs := self._runs(ranks, evaluators, [f"{note}." for note in notes])):
            raise NotALog(notes[0] if notes else f"{self.path} has no readable record")
        return runs

    def _runs(self, parsed: list[ParsedFile], evaluators: list[RankRun], notes: list[str]) -> list[RunLog]:
        jobs = merge(files := _split(parsed, {}))
        if continued := continued_runs(jobs):
            jobs = merge(files := _split(parsed, continued))
        beside = evaluators_by_lead([job.ranks[0] for job in jobs], evaluators)
        earlier = [path for contents in parsed for path in contents.earlier_parts]
        paths, runs = [_path(path) for path in (*self._files, *earlier) if path != "-"], []
        for number, job in enumerate(jobs, 1):
            ranks, lead, alone = job.ranks, job.ranks[0], []
            if not lead.profiled:
                ranks += [other[-1] for other in files[1:] if other[-1].contents is lead.contents]
            elif len(files) > 1 and {each.init.processes for each in lead.segments} == {1}:
                alone.append(f"This is {lead.contents.name} alone. The other rank files are not of its job.")
            runs.append(
                RunLog(self.path, number, len(jobs), ranks, job.segments, beside[lead], notes + alone, paths)
            )
        for previous, run in zip(runs, runs[1:]):
            run.previous = previous
        return runs


def _split(files: list[ParsedFile], continued: dict[RankRun, RankRun]) -> list[list[RankRun]]:
    """Each rank's runs. Captured output may hold several ranks."""
    found = []
    for contents in files:
        for tag in sorted(contents.ranks):
            own = [run for run in continued if (run.contents, run.tag) == (contents, tag)]
            found.append(split_runs(contents, tag, {run.run_id: continued[run].run_id for run in own}))
    return [runs for runs in found if runs]
