"""Gathers each rank's state: from the end of its log, the stack files beside it, and its process."""

from __future__ import annotations

import math
import os
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Callable

from msgspec.structs import replace

from ...core.process import process_state
from ...logs.grouping.pairing import MOST_SKEW
from ...logs.log import TRAINING
from ...logs.rank import RankRun
from ...logs.source import COMPRESSED_SUFFIXES, Source
from ...records import health, keys, stacks
from .state import ALIVE, GONE, LONGEST_DELAY, MISSED_BEATS, SUSPENDED, Memory, RankState

# How far this machine's clock may be ahead of a file server's, where that can't be measured.
_SERVER_SKEW = 900.0
# Elastic Horovod leaves training by this exception, and starts it again with other hosts.
_RESIZE = "HostsUpdatedInterrupt"


def rank_states(ranks: Mapping[int, RankRun], silences: Mapping[str, float]) -> list[RankState]:
    states, now = [], cache(_time_of_file_system)
    for rank, run in ranks.items():
        hostname = run.run_header.hardware.get("hostname") if run.run_header else None
        found = RankState(rank, None if hostname is None else str(hostname), run.complete, bool(run.process))
        states.append(found)
        last_time, hang_after = _add_records(found, run)
        if run.process:
            found.interval = run.process.interval
            found.process = process_state(run.process.pid, run.process.identity)
        if run.process and not found.complete:
            _add_files(found, run, last_time, hang_after, silences.get(run.contents.name), now)
    return states


def _add_records(found: RankState, run: RankRun) -> tuple[float, float]:
    """Returns the time of the last of them, and the seconds that count as a hang by then."""
    steps, since, position = run.table(TRAINING), run.start, -1
    if len(steps):
        since, position = float(steps.time[-1]), int(steps.position[-1])
        found.step = int(steps.step[-1, 1])
        trained = [
            each for each in run.segments if each.level == TRAINING and each.rows.stop > each.rows.start
        ]
        found.planned = trained[-1].init.total_steps if trained else None
        for segment in reversed(trained):
            if segment.init.world_size != trained[-1].init.world_size:
                break
            found.progress = found.step - int(segment.first_step) + 1
    hang_after = (run.process and run.process.hang_after) or health.LEAST_HANG_AFTER
    if found.complete:
        return since, hang_after

    latest, age, beats = since, 0.0, run.table(keys.SYSTEM)
    *before, beat = [None, *map(health.Heartbeat.from_data, beats.data(max(len(beats) - 2, 0), len(beats)))]
    if beat:
        hang_after, found.oom_kills = beat.hang_after, beat.oom_kills or 0
        if beat.memory_limit and beat.memory_free is not None:
            growth = (before[-1].memory_free or 0) - beat.memory_free if before[-1] else 0
            found.memory = Memory(beat.memory_limit, beat.memory_free, max(growth, 0))
        if beats.position[-1] > position:
            found.activity, found.phase = beat.activity, beat.phase
            latest, age = max(latest, float(beats.time[-1])), beat.step_age
    for event, at in run.open_events():
        latest, found.activity = max(latest, at), event.activity
        if isinstance(event, health.Death):
            found.death = found.death or (None if event.name == _RESIZE else event)
        else:
            found.stall, found.phase = replace(event, seconds=max(event.seconds, age)), event.phase
    found.heard_for = latest - since if math.isfinite(latest - since) else 0.0
    return latest, hang_after


def _add_files(
    found: RankState,
    run: RankRun,
    last_time: float,
    hang_after: float,
    silence: float | None,
    now: Callable[[Path], float],
) -> None:
    if silence == 0 and found.process in (ALIVE, None) and not (found.death or found.stall):
        found.silence = 0.0  # it has just written, so a live view can spare itself four calls on the disk
        return
    path, written = Path(run.contents.name), None
    if not found.process and silence is None and time.time() - last_time > MOST_SKEW + LONGEST_DELAY:
        found.silence = math.inf  # by any host's clock, whenever the file was copied
    with suppress(OSError):
        written = path.stat().st_mtime
    if written is None:  # stdin, or a pipe
        return
    if found.silence is None:
        found.silence = max(now(path.parent) - written, 0.0) if silence is None else silence
    terminated, crashed, frozen = (_dump(run, cause) for cause in stacks.CAUSES)
    pause = MISSED_BEATS * (found.interval or 0.0)

    # A program may handle SIGTERM and go on.
    has_ended = found.process == GONE if found.process else found.silence > pause
    found.was_signalled = terminated is not None
    if (dump := crashed or (terminated if has_ended else None)) and not found.death:
        activity = stacks.activity_in(dump.stack) or found.activity or keys.TRAIN
        found.death = health.Death(health.SIGNAL, found.step, activity, None, dump.signal, None, dump.stack)

    # A process that stood still takes its signal only when it is continued, long after its last heartbeat.
    is_late = bool(terminated and found.interval and terminated.time - written > max(pause, hang_after))
    is_mute = found.process == ALIVE and bool(found.interval) and found.silence > max(pause, LONGEST_DELAY)
    found.is_frozen = bool(frozen) or found.process == SUSPENDED or is_late or (is_mute and not found.death)
    if not found.is_frozen:
        return
    if dump := frozen or terminated:
        found.activity = stacks.activity_in(dump.stack) or found.activity
    if found.process in (ALIVE, SUSPENDED) or not (found.process or terminated):
        seconds = found.silence if math.isfinite(found.silence) else 0.0
    else:
        seconds = max((each.time - written for each in (frozen, terminated) if each), default=0.0)
    is_excused = found.activity in (health.CHECKPOINT, health.COMPILE, health.PAUSE, health.IDLE)
    is_hang = found.is_hung or (seconds > hang_after and not is_excused)
    stack = dump.stack if dump else found.stall.stack if found.stall else ""
    found.stall = health.Stall(is_hang, found.step, found.activity or keys.TRAIN, found.phase, seconds, stack)


def _dump(run: RankRun, cause: str) -> stacks.Dump | None:
    """Where a whole folder was compressed, its stack files are too."""
    log = run.contents.name
    for name in (log, *run.contents.earlier_parts):
        if name.endswith(COMPRESSED_SUFFIXES):
            log, suffix = os.path.splitext(name)
            with suppress(OSError, ValueError):
                packed = f"{stacks.dump_path(log, str(run.run_id), cause)}{suffix}"
                if text := b"".join(islice(Source(packed).pieces(), 2)).decode(errors="replace"):
                    return stacks.parse_dump(text, cause, os.path.getmtime(packed))
    return stacks.read_dump(log, str(run.run_id), cause)


def _time_of_file_system(folder: Path) -> float:
    """Now, by the clock that dates the folder's files, which may be a file server's."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            return os.fstat(file.fileno()).st_mtime
    except OSError:
        return time.time() - _SERVER_SKEW
