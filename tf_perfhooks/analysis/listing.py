"""The runs in a file, a folder or a tree of folders, and what tells them apart."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Callable

from msgspec import Struct

from ..core.errors import InputError
from ..core.values import flattened
from ..logs.formats import NotALog
from ..logs.reading import log_files, read_runs
from ..logs.run import RunLog
from .summary import summary_of
from .summary_types import Throughput

_NOT_TRAINING = re.compile(r"val|eval|test|predict", re.IGNORECASE)


class ListedRun(Struct):
    #: `perfhooks summary PATH --run N` shows it.
    path: str
    run: int
    #: Seconds since 1970.
    start: float | None
    model_name: str | None
    status: str
    steps: int
    throughput: Throughput | None
    loss_name: str | None
    last_loss: float | None
    #: Only those in which the listed runs differ.
    parameters: dict[str, object]


def runs_under(path: str, warn: Callable[[str], None]) -> Iterator[RunLog]:
    """Reads one folder at a time. Of several logs, one that can't be read is a warning."""
    if path == "-" or not os.path.isdir(path):
        yield from read_runs(path)
        return
    walked = os.walk(path, onerror=lambda error: warn(f"{error.filename}: {error.strerror}"))
    folders = sorted(folder for folder, _, _ in walked if log_files(Path(folder)))
    found = False
    for each in folders or sorted(str(file) for file in Path(path).iterdir() if file.is_file()):
        try:
            runs = read_runs(each)
        except InputError as error:
            if len(folders) == 1:
                raise
            if folders or not isinstance(error, NotALog):
                warn(str(error))
            continue
        found = True
        yield from runs
    if not found:
        raise InputError(f"{path} holds no log, and no folder with a readable dllogger.json")


def list_runs(runs: Iterable[RunLog]) -> list[ListedRun]:
    """The earliest first. Where no parameter differs, the command lines may."""
    listed, commands = [], []
    for run in runs:
        listed.append(_listed(run))
        header = run.lead.run_header
        commands.append({"command": " ".join(map(str, header.command))} if header and header.command else {})
    differing = _differing([each.parameters for each in listed])
    for each, parameters in zip(listed, differing if any(differing) else _differing(commands)):
        each.parameters = parameters
    return sorted(listed, key=lambda each: math.inf if each.start is None else each.start)


def _listed(run: RunLog) -> ListedRun:
    summary = summary_of(run)
    losses = [name for name in summary.metrics if "loss" in name.lower()]
    loss = min(losses, key=lambda name: (bool(_NOT_TRAINING.match(name)), len(name)), default=None)
    return ListedRun(
        path=run.path,
        run=run.number,
        start=_start(run),
        model_name=summary.model_name,
        status=summary.status or "incomplete",
        steps=summary.steps,
        throughput=summary.throughput,
        loss_name=loss,
        last_loss=summary.metrics[loss].last if loss else None,
        parameters=flattened({"world_size": summary.world_size, **summary.settings, **summary.parameters}),
    )


def _start(run: RunLog) -> float | None:
    """Another writer's run starts with its first record."""
    times = [run.lead.start, *(table.time[0] for _, table in run.tables() if len(table))]
    return min((float(time) for time in times if math.isfinite(time)), default=None)


def _differing(runs: Sequence[Mapping[str, object]]) -> list[dict[str, object]]:
    names = dict.fromkeys(name for run in runs for name in run)
    varied = {name for name in names if len({json.dumps(run.get(name)) for run in runs}) > 1}
    return [{name: value for name, value in run.items() if name in varied} for run in runs]
