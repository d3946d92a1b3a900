"""Runs cases, many to a launch, since importing TensorFlow takes longer than a case does."""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from threading import Event

import psutil

from .cases import Case
from .planter import Clock

ROOT = Path(__file__).resolve().parents[2]
CASES_A_LAUNCH = 16
#: A launch is ended once no case has started for this many seconds.
LONGEST_CASE = 240.0
#: Horovod's idle loop, at its default of 1 ms, would take most of the CPU time that the board uses.
#: A sleeping op holds a thread, so a host with two cores needs more than TensorFlow would give it.
VARIABLES = {
    "HOROVOD_CYCLE_TIME": "4",
    "TF_NUM_INTEROP_THREADS": "4",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "CUDA_VISIBLE_DEVICES": "",
}


def rerun_folder(folder: Path, index: int) -> Path:
    return folder / f"without{index}"


def runs_of(folder: Path) -> dict[Path, Case]:
    """A case, and the same job without each trouble that costs time."""
    case = Case.load(folder)
    costly = [index for index, trouble in enumerate(case.troubles) if trouble.costs_time]
    return {folder: case, **{rerun_folder(folder, index): case.without(index) for index in costly}}


def has_run(folder: Path) -> bool:
    ranks = range(Case.load(folder).ranks)
    return all(Clock.path(run, rank).exists() for run in runs_of(folder) for rank in ranks)


def run_all(cases: dict[Path, Case], horovod: Path, current: Path, jobs: int) -> None:
    """Runs the cases that have not run yet. Those that load the host come last, with nothing beside them."""
    groups, stop = defaultdict(list), Event()
    for folder, case in cases.items():
        if not ((folder / "case.json").exists() and has_run(folder)):
            groups[case.scenario == "load", case.launcher, case.ranks].append(folder)

    def run_group(folders: list[Path]) -> None:
        python = current if cases[folders[0]].launcher == "current" else horovod
        while folders and not stop.is_set():
            _launch({folder: cases[folder] for folder in folders}, python, stop)
            folders = [folder for folder in folders if not has_run(folder)][1:]  # the first one has failed

    def work(folders: list[Path]) -> int:
        """The largest launches go first, so that none is left to run alone at the end."""
        runs = (1 + sum(each.costs_time for each in cases[folder].troubles) for folder in folders)
        return sum(runs) * cases[folders[0]].ranks

    for is_load, workers in ((False, jobs), (True, 1)):
        chosen = [group for key, group in groups.items() if key[0] == is_load]
        counts = [-(-len(group) // CASES_A_LAUNCH) for group in chosen]
        launches = [group[first::count] for group, count in zip(chosen, counts) for first in range(count)]
        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(run_group, sorted(launches, key=work, reverse=True)))
            except BaseException:  # such as Ctrl-C
                stop.set()
                raise


def _commands(case: Case, python: Path, folders: list[Path]) -> list[tuple[list, dict]]:
    """The processes to start, each with its variables."""
    worker = [python, "-m", f"{__package__}.worker", *folders]
    if case.launcher == "horovod":
        return [([python.with_name("horovodrun"), "-np", case.ranks, "--gloo", *worker], {})]
    if case.launcher != "multiworker":
        return [(worker, {})]
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(case.ranks)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in free]}
    tasks = [{"type": "worker", "index": rank} for rank in range(case.ranks)]
    return [(worker, {"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})}) for task in tasks]


def _launch(cases: dict[Path, Case], python: Path, stop: Event) -> None:
    runs = []
    for folder, case in cases.items():
        shutil.rmtree(folder, ignore_errors=True)
        case.save(folder)
        for run, variant in runs_of(folder).items():
            runs.append(run)
            if run != folder:
                variant.save(run)
    shared = {**os.environ, **VARIABLES, "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    with (runs[0] / "output.txt").open("w") as output:
        # Linux shares out the CPUs by session, which keeps one launch from crowding out another.
        start = partial(psutil.Popen, cwd=ROOT, stdout=output, stderr=output, start_new_session=True)
        processes = [
            start(list(map(str, words)), env=shared | own) for words, own in _commands(case, python, runs)
        ]
    try:
        started, since = 0, time.monotonic()
        while time.monotonic() - since < LONGEST_CASE and not stop.wait(0.5):
            statuses = [process.poll() for process in processes]
            if any(statuses) or None not in statuses:
                break
            if started < len(runs) and (runs[started] / "ready0").exists():
                started, since = started + 1, time.monotonic()
    finally:
        for process in processes:
            with suppress(psutil.Error):
                for each in [*process.children(recursive=True), process] if process.poll() is None else []:
                    each.send_signal(signal.SIGKILL)
            process.wait()
    if failed := next((folder for folder in cases if not has_run(folder)), None):
        shutil.copy(runs[0] / "output.txt", failed / "failure.txt")
