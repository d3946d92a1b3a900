"""What writing a record costs, beside a peer that does the same work: `python benchmarks/writing.py`.

Product and peer take turns in short rounds. Times are the process's CPU time, so they include background
threads and the kernel's share of a write, and a ratio is the median of the rounds' ratios.
"""

from __future__ import annotations

import argparse
import csv
import json
import logging
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any, Callable, NamedTuple
from unittest.mock import patch

import numpy as np

from tf_perfhooks import NamedTimer, SimpleTimer, backends
from tf_perfhooks.dllogger import Logger

CALLS = 500

_random = random.Random(0).random
FOUR_FLOATS = {name: _random() for name in ("loss", "dice_loss", "total_loss", "images_per_second")}
NUMPY_FLOATS = {name: np.float32(value) for name, value in FOUR_FLOATS.items()}
PROFILER_STEP = {
    **FOUR_FLOATS,
    "samples": 32,
    **{f"{part}_time": _random() / 100 for part in ("step", "input", "compute", "host")},
    "communication_time": None,
}

Work = Callable[[], None]


class Case(NamedTuple):
    name: str
    product: Work
    peer_name: str
    peer: Work
    target: float | None = None


def logging_to(log: Callable[[Any, Any], Any], data: Any, flush: Callable[[], Any]) -> Work:
    def work() -> None:
        for step in range(CALLS):
            log((0, step), data)
        flush()

    return work


def through(backend: Any, data: Any = PROFILER_STEP) -> Work:
    logger = Logger([backend])
    return logging_to(logger.log, data, logger.flush)


def dllogger_peer(path: Path | None) -> tuple[str, Any]:
    """NVIDIA's logger with its JSON backend, or with its stdout backend if there is no path."""
    if find_spec("dllogger"):
        import dllogger

        backend = dllogger.JSONStreamBackend(1, path) if path else dllogger.StdOutBackend(1)
        return "NVIDIA DLLogger", dllogger.Logger([backend])
    file, start = path.open("w") if path else None, datetime.now()

    def write(step: Any, data: Any) -> None:
        now = datetime.now()
        times = {"timestamp": str(now.timestamp()), "datetime": str(now.astimezone())}
        record = {**times, "elapsedtime": str((now - start).total_seconds()), "type": "LOG", "step": step}
        file.write(f"DLLL {json.dumps({**record, 'data': data})}\n")

    def show(step: Any, data: Any) -> None:
        print(f"DLL {datetime.now()} - {step}", " ".join(f"{key} : {value} " for key, value in data.items()))

    if file:
        return "json.dumps, buffered", SimpleNamespace(log=write, flush=file.flush)
    return "print, buffered", SimpleNamespace(log=show, flush=sys.stdout.flush)


def json_cases(folder: Path) -> Iterator[Case]:
    name, peer = dllogger_peer(folder / "peer.json")
    ours = backends.JSONStreamBackend(1, folder / "ours.json")
    for what, data, target in (
        ("four floats", FOUR_FLOATS, 3),
        ("a profiler step", PROFILER_STEP, None),
    ):
        yield Case(f"JSON, {what}", through(ours, data), name, logging_to(peer.log, data, peer.flush), target)

    def converted(step: Any, data: Any) -> None:  # the peer refuses NumPy values
        peer.log(step, {key: float(value) for key, value in data.items()})

    work = logging_to(converted, NUMPY_FLOATS, peer.flush)
    yield Case("JSON, four np.float32", through(ours, NUMPY_FLOATS), name, work, 2)

    # What any writer pays that hands each record to the operating system, which the peer does not.
    fd, line = os.open(folder / "floor.json", os.O_WRONLY | os.O_APPEND | os.O_CREAT), bytes(300)
    floor = logging_to(lambda step, data: os.write(fd, line), None, lambda: None)
    yield Case("JSON, its write alone", floor, name, logging_to(peer.log, FOUR_FLOATS, peer.flush))


def text_cases(folder: Path) -> Iterator[Case]:
    for what, path in (("/dev/null", os.devnull), ("a file", folder / "stdout.txt")):
        # As after `python train.py > path`. A stdout that a program has replaced is written in another way.
        with open(path, "w") as out, redirect_stdout(out), patch.object(sys, "__stdout__", out):
            name, peer = dllogger_peer(None)
            work = logging_to(peer.log, PROFILER_STEP, out.flush)
            yield Case(f"stdout, to {what}", through(backends.StdOutBackend(1)), name, work, 2)

    file = (folder / "peer.csv").open("w", buffering=1, newline="")
    table = csv.DictWriter(file, ["epoch", "step", "timestamp", *PROFILER_STEP])

    def row(step: Any, data: Any) -> None:
        table.writerow({"epoch": step[0], "step": step[1], "timestamp": time.time(), **data})

    work = logging_to(row, PROFILER_STEP, file.flush)
    yield Case("CSV", through(backends.CSVBackend(folder)), "csv.DictWriter, flushed", work)

    plain = logging.Logger("peer")
    plain.addHandler(handler := logging.FileHandler(folder / "peer.txt"))
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    work = logging_to(lambda step, data: plain.info("%s %s", step, data), PROFILER_STEP, handler.flush)
    yield Case("log.txt", through(backends.LoggingBackend(folder / "log.txt")), "logging.FileHandler", work)


def background_case() -> Iterator[Case]:
    from logging.handlers import QueueHandler, QueueListener
    from queue import Queue

    queue: Queue[Any] = Queue()
    QueueListener(queue, logging.NullHandler()).start()
    plain = logging.Logger("peer")
    plain.addHandler(QueueHandler(queue))
    work = logging_to(lambda step, data: plain.info("step", extra=data), PROFILER_STEP, queue.join)
    idle = SimpleNamespace(verbosity=1, log=lambda *record: None)
    yield Case("Background", through(backends.Background(idle)), "logging.QueueHandler", work)


def tensorboard_case(folder: Path) -> Iterator[Case]:
    if find_spec("tensorboard") and find_spec("google_crc32c"):
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        writer = EventFileWriter(str(folder / "peer"))

        def event(step: Any, data: Any) -> None:
            values = [{"tag": key, "simple_value": value} for key, value in data.items() if value is not None]
            writer.add_event(Event(wall_time=time.time(), step=step[1], summary={"value": values}))

        work = logging_to(event, PROFILER_STEP, writer.flush)
        yield Case("TensorBoard", through(backends.TensorBoardBackend(folder)), "its EventFileWriter", work)


def wandb_case(folder: Path) -> Iterator[Case]:
    if find_spec("wandb"):
        places = {f"WANDB_{name}": str(folder) for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR")}
        os.environ.update(places, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
        import wandb

        with wandb.init(settings={"console": "off"}) as run:
            work = logging_to(lambda step, data: run.log(data), FOUR_FLOATS, lambda: None)
            yield Case("W&B, offline", through(backends.WandbBackend(), FOUR_FLOATS), "its run.log", work)


def timer_cases() -> Iterator[Case]:
    starts: dict[str, float] = {}
    timings: dict[str, list[float]] = {}

    def start(name: str = "") -> None:
        starts[name] = time.perf_counter()

    def stop(name: str = "") -> None:
        timings.setdefault(name, []).append(time.perf_counter() - starts.pop(name))

    def timing(timer: Any) -> Work:
        def work() -> None:
            for _ in range(CALLS):
                timer.start()
                timer.stop()

        return work

    bare = timing(SimpleNamespace(start=start, stop=stop))
    yield Case("NamedTimer", timing(NamedTimer()), "perf_counter into a list", bare)
    yield Case("SimpleTimer, sync on", timing(SimpleTimer()), "perf_counter into a list", bare)


def cases(folder: Path) -> Iterator[Case]:
    yield from json_cases(folder)
    yield from text_cases(folder)
    yield from background_case()
    yield from timer_cases()
    yield from tensorboard_case(folder)
    yield from wandb_case(folder)


def spaced_line(folder: Path) -> str:
    """The rounds above log in bursts. A record after a pause is handed to the worker thread."""
    logger, times = Logger([backends.JSONStreamBackend(1, folder / "spaced.json")]), []
    for step in range(200):
        time.sleep(0.005)
        start = time.perf_counter()
        logger.log((0, step), PROFILER_STEP)
        times.append(time.perf_counter() - start)
    logger.close()
    return f"JSON, a profiler step every 5 ms: {median(times) * 1e6:.0f} us of wall time"


def microseconds(work: Work) -> float:
    before = time.process_time()
    work()
    return (time.process_time() - before) / CALLS * 1e6


def measure(case: Case, rounds: int) -> str:
    pairs = [(microseconds(case.product), microseconds(case.peer)) for _ in range(rounds + 1)][1:]
    ours, theirs = map(median, zip(*pairs))
    ratio = median(peer / product for product, peer in pairs)
    line = f"{case.name:<24}{ours:>8.2f}{theirs:>9.2f}{ratio:>9.2f}x  {case.peer_name}"
    if case.target:
        line += f" (target {case.target}x: {'met' if ratio >= case.target else 'missed'})"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="turns that each side takes (default: 30)")
    rounds, out = parser.parse_args().rounds, sys.stdout
    print(f"{'CPU time of one call':<24}{'ours, us':>8}{'peer, us':>9}{'peer/ours':>10}  peer")
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        for case in cases(Path(folder)):
            print(measure(case, rounds), file=out, flush=True)
        print(spaced_line(Path(folder)), file=out)


if __name__ == "__main__":
    main()
