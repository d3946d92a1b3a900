"""The processes of this job on this host, and their CPU time, from Linux's `/proc`."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from typing import NamedTuple

_LAUNCHER = re.compile(
    rb"(?:.*/)?(?:horovodrun|mpirun|mpiexec|orterun|orted|prterun|prted|hydra_pmi_proxy|torchrun)(?:\.\w+)?"
    rb"|horovod\.runner\.launch|torch\.distributed\.(?:run|launch)|slurmstepd: \[\d+\.\d+.*"
)
# Ranks that have one of these may be started one by one, as over SSH, and share no launcher on their host.
_SEPARATE_RANK_VARIABLES = ("HOROVOD_RANK", "TF_CONFIG")


class ProcessTicks(NamedTuple):
    """CPU time in clock ticks."""

    own: int = 0
    #: All the time of the descendants that have ended and been waited for.
    reaped: int = 0


class _Process(NamedTuple):
    pid: int
    parent: int
    name: bytes
    ticks: ProcessTicks


# By folder and inode, which is new when a process id is used again. A host has thousands of processes, and
# with this only the new ones are read.
_known: dict[tuple[str, int], _Process | None] = {}


def read_file(path: str) -> bytes:
    """Empty for a file that can't be read, as when its process has ended. `open` is three times slower."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 17)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def job_ticks(proc: str) -> dict[int, ProcessTicks]:
    """The CPU time of this process, its launcher, the other ranks here, and the descendants of them all."""
    processes = _all_processes(proc)
    found = (_read_process(f"{proc}/{pid}") for pid in _families(_roots(proc, processes), processes))
    return {process.pid: process.ticks for process in found if process}


def descendants(proc: str) -> set[int]:
    return _families([os.getpid()], _all_processes(proc)) - {os.getpid()}


def _families(roots: list[int], processes: dict[int, _Process]) -> set[int]:
    children = defaultdict(list)
    for process in processes.values():
        children[process.parent].append(process.pid)
    found = roots[:]
    for pid in found:
        found += children.pop(pid, ())
    return set(found)


def _read_process(folder: str) -> _Process | None:
    head, _, tail = read_file(f"{folder}/stat").rpartition(b") ")  # the name may hold anything
    pid, _, name = head.partition(b" (")
    if not pid:
        return None
    fields = tail.split()
    user, system, children_user, children_system = map(int, fields[11:15])
    return _Process(
        int(pid), int(fields[1]), name, ProcessTicks(user + system, children_user + children_system)
    )


def _all_processes(proc: str) -> dict[int, _Process]:
    global _known
    with os.scandir(proc) as entries:
        folders = [(entry.path, entry.inode()) for entry in entries if entry.name.isdecimal()]
    known = _known
    _known = known = {key: known[key] if key in known else _read_process(key[0]) for key in folders}
    return {process.pid: process for process in known.values() if process}


def _roots(proc: str, processes: dict[int, _Process]) -> list[int]:
    own = processes[os.getpid()]
    roots, ancestors = [own.pid], [own.pid]
    while (child := processes.get(ancestors[-1])) and child.parent not in ancestors:
        ancestors.append(child.parent)
        # A launcher that is a script or a module comes after its interpreter.
        if any(map(_LAUNCHER.fullmatch, read_file(f"{proc}/{child.parent}/cmdline").split(b"\0")[:3])):
            roots.append(child.parent)
            break
    if any(name in os.environ for name in _SEPARATE_RANK_VARIABLES):
        command = read_file(f"{proc}/{own.pid}/cmdline")
        alike = (process.pid for process in processes.values() if process.name == own.name)
        roots += [pid for pid in alike if read_file(f"{proc}/{pid}/cmdline") == command]
    return roots
