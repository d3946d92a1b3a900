"""Finds the repeats that make up one side of a comparison."""

from __future__ import annotations

import glob
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Callable, NamedTuple

from ...core.errors import InputError
from ...logs.formats import NotALog
from ...logs.log import EVALUATION, TRAINING
from ...logs.reading import default_run, log_files, read_run, read_runs
from ...logs.results import Results, Values, VariantResult
from ...logs.run import RunLog
from ..figures.job import Job

_DIGITS = re.compile(r"\d+")


class Repeat(NamedTuple):
    """A log, the values that a benchmark took from its output, or both."""

    run: RunLog | None
    results: Values
    #: For a launch that ended before it logged anything, its file or folder.
    no_log_in: str | None = None


def find_repeats(path: str, run: int | None = None) -> list[Repeat]:
    return [each for each in _find(path, lambda each: read_run(each, run)) if each.run]


def find_baselines(path: str) -> list[Repeat]:
    """As `find_repeats`, but a launch that died in its warm-up is passed over where there is another."""
    found = [each for each in _find(path, _latest_measured) if each.run]
    return [each for each in found if each.run and not _died_early(each.run)] or found


def find_latest_launches(path: str) -> list[Repeat]:
    """As `find_repeats`, but a launch that died before its first step is not passed over."""
    return _find(path, _latest_launch)


def _find(path: str, read: Callable[[str], RunLog]) -> list[Repeat]:
    """A log or a run's folder is one repeat. A pattern, or a folder of either, is several."""
    # Brackets are common in the names of runs, so only * and ? are wildcards.
    if path != "-" and not os.path.exists(path) and (matches := sorted(glob.glob(path.replace("[", "[[]")))):
        paths = list(map(Path, matches))
    elif path == "-" or not os.path.isdir(path) or log_files(Path(path)):
        return [Repeat(read(path), {})]
    else:
        inside = sorted(Path(path).iterdir())
        has_folders = any(each.is_dir() and log_files(each) for each in inside)
        paths = [each for each in inside if (each.is_dir() if has_folders else each.is_file())]
    runs = {}
    for each in paths:
        with suppress(NotALog):
            runs[each] = read(str(each))
    if not runs:
        raise InputError(f"{path} holds no log, and no folder with a dllogger.json")
    # In a folder, what has no log is a repeat only if it is named like one, as seed2 is beside seed1.
    names = {_DIGITS.sub("0", str(each)) for each in runs}
    repeats = [each for each in paths if not os.path.isdir(path) or _DIGITS.sub("0", str(each)) in names]
    return [Repeat(runs[each], {}) if each in runs else Repeat(None, {}, str(each)) for each in repeats]


def _died_early(run: RunLog) -> bool:
    return run.lead.profiled and not run.lead.complete and not len(Job(run).times)


def _latest_measured(path: str) -> RunLog:
    runs = read_runs(path)
    return default_run([run for run in runs if not _died_early(run)] or runs)


def _latest_launch(path: str) -> RunLog:
    runs = read_runs(path)
    usual = default_run(runs)
    if TRAINING not in usual.lead.blocks:  # a folder of evaluations
        return runs[-1]
    return next((run for run in reversed(runs[usual.number :]) if _failed_to_train(run)), usual)


def _failed_to_train(run: RunLog) -> bool:
    """Whether a run has no training step, and is no evaluation or prediction either."""
    levels = {segment.level for rank in run.ranks for segment in rank.segments}
    is_inference = levels == {EVALUATION} or (EVALUATION in run.lead.blocks and run.lead.complete)
    return run.lead.profiled and not is_inference and not any(TRAINING in rank.blocks for rank in run.ranks)


def variant_repeats(results: Results, variant: VariantResult, most: int | None = None) -> list[Repeat]:
    """The repeats that finished. Results that were copied without their logs still have their values."""
    found = []
    for repeat in [each for each in variant.repeats if each.exit_code == 0][:most]:
        log = Path(results.folder, repeat.log) if repeat.log else None
        if (
            log
            and log.parent.is_dir()
            and any(log in (each, each.with_suffix("")) for each in log_files(log.parent))
        ):
            log = log.parent  # with the other ranks, also where they have been compressed since
        found.append(Repeat(read_run(log) if log and log.exists() else None, repeat.results))
    return found
