"""Launches one case of the fault board, and keeps its logs and what the summary said while it ran."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from faults_plant import Case

from tf_perfhooks import read_log
from tf_perfhooks.core.errors import InputError

WORKER = Path(__file__).with_name("faults_worker.py")
LONGEST_LAUNCH, GRACE = 400.0, 3.0
#: `horovodrun`, without the import of TensorFlow by which it checks what was built: a third of a launch.
HOROVODRUN = (
    "import horovod.runner.launch as x; x.gloo_built = x.mpi_built = lambda **_: True; x.run_commandline()"
)


def verdict(folder: Path) -> dict:
    """What `perfhooks summary --json` says now."""
    try:
        summary = read_log(folder / "logs").summary()
    except (InputError, OSError):  # no rank has started
        summary = {}
    incident = summary.get("incident") or {}
    return {"status": summary.get("status"), "kind": incident.get("kind"), "rank": incident.get("rank")}


def commands(case: Case, folder: Path, python: Path) -> list[tuple[list, dict]]:
    """The processes to start, each with its variables."""
    if case.launcher != "multiworker":
        controller = "--gloo" if case.launcher == "gloo" else "--mpi"
        return [([python, "-c", HOROVODRUN, "-np", case.ranks, controller, python, WORKER, folder], {})]
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(case.ranks)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in free]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": n}} for n in range(case.ranks)]
    return [([python, WORKER, folder], {"TF_CONFIG": json.dumps(config)}) for config in configs]


def launch(case: Case, folder: Path, python: Path = Path(sys.executable)) -> None:
    """Reads the summary each second. A job that outlasts its fault is ended as a scheduler would end it."""
    folder.mkdir(parents=True)
    case.save(folder)
    shared = {**os.environ, "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    with (folder / "output.txt").open("w") as output:
        jobs = [
            subprocess.Popen(list(map(str, words)), env=shared | own, stdout=output, stderr=output)
            for words, own in commands(case, folder, python)
        ]
    verdicts, deadline, has_struck = [], time.monotonic() + LONGEST_LAUNCH, False
    try:
        while (is_running := any(job.poll() is None for job in jobs)) and time.monotonic() < deadline:
            time.sleep(1)
            verdicts.append(verdict(folder))
            if not has_struck and (has_struck := (folder / "planted").exists()):
                deadline = time.monotonic() + (case.hang_after or 60) + 12
    finally:
        _end(jobs, folder)
    (folder / "live.json").write_text(json.dumps({"verdicts": verdicts, "was_ended": is_running}))


def _end(jobs: list[subprocess.Popen], folder: Path) -> None:
    """SIGTERM to the ranks, and then SIGKILL to whatever the launch has left."""
    left = []
    for job in jobs:
        with suppress(psutil.Error):
            if job.poll() is None:
                left += [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    ranks = {path.read_text() for path in folder.glob("pid*")}
    for number, processes in (
        (signal.SIGTERM, [each for each in left if str(each.pid) in ranks]),
        (signal.SIGKILL, left),
    ):
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
        psutil.wait_procs(processes, GRACE)
    for pipe in folder.glob("pipe*"):
        pipe.unlink()
