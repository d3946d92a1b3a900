"""`comm`, `extract`, `bench` and `CommLogger`, each in turns with standard-library code that does its work,
and a refresh of `watch`.

python benchmarks/commands.py            about a minute
python benchmarks/commands.py --scale    also a 1 GB timeline, for time and peak memory
python benchmarks/commands.py --watch    only `watch`
"""

from __future__ import annotations

import argparse
import csv
import io
import json
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import psutil
from rich.console import Console

from tf_perfhooks import CommLogger, Profiler
from tf_perfhooks.analysis.collectives import summarize_collectives
from tf_perfhooks.analysis.live.follower import Follower
from tf_perfhooks.bench import extract, load_spec
from tf_perfhooks.cli.watch.screen import Screen
from tf_perfhooks.logs.collectives import read_collectives
from tf_perfhooks.records import Parts, Step, keys
from tf_perfhooks.records.bookkeeping import SegmentInit
from tf_perfhooks.records.health import Heartbeat, ProcessInfo

ROUNDS = 3
KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
PATTERNS = {"throughput": r"throughput: *(.*?) samples/sec", "loss": r"loss: *(\d*\.\d*)"}
PHASE_WORDS = re.compile(
    "Poplar version:|Popart version:|(?:Begin|End) Poplar graph construction|Poplar graph initialised|"
    "Starting compilation|(?:Begin|End) compiling Poplar engine|Graph compiled"
)


def write_timeline(path, size, tensors=160, fused=8):
    """Steps of a model whose gradients are fused in groups, in the layout that Horovod writes."""
    now, rng = 0, random.Random(0)
    with open(path, "w") as file:
        file.write("[\n")
        for pid in range(tensors):
            name = {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": f"gradients/layer_{pid}"}}
            file.write(json.dumps(name) + ",\n")
        while file.tell() < size:
            for first in range(0, tensors, fused):
                begin, end = (
                    '{{"ph": "B", "name": "%s", "ts": {0}, "pid": {1}}},',
                    '{{"ph": "E", "ts": {0}, "pid": {1}}},',
                )
                events = [begin % "NEGOTIATE_ALLREDUCE", end, begin % "ALLREDUCE"]
                for activity in ("MEMCPY_IN_FUSION_BUFFER", "NCCL_ALLREDUCE", "MEMCPY_OUT_FUSION_BUFFER"):
                    events += [begin % activity, end]
                events.append(end[:-3] + ', "args": {{"dtype": "float32", "shape": "[{2}, 64]"}}}},')
                for event in events:
                    now += rng.randrange(20, 400)
                    file.write(
                        "".join(event.format(now, pid, 16 << pid % 9) for pid in range(first, first + fused))
                    )


def write_aicb(path, rows):
    rng = random.Random(0)
    with open(path, "w") as file:
        file.write("comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,")
        file.write("_elapsed_time,algbw,busbw,count\n")
        for row in range(rows):
            kind = rng.choice(KINDS) if row % 500 else "epoch_end"
            file.write(f"CommType.{kind},CommGroup.tp_group,8,{1024 << rng.randrange(12)},forward.Linear,")
            file.write(f"None,None,,{rng.lognormvariate(0, 1)},101.25,88.5,1\n")


def write_text_log(path, steps):
    rng = random.Random(0)
    with open(path, "w") as file:
        for step in range(steps):
            file.write(
                f"2030-01-01 10:00:00.{step % 10**6:06} INFO loader: read shard {step} from the cache\n"
            )
            file.write(f"2030-01-01 10:00:00.{step % 10**6:06} INFO step {step} loss: {rng.random():.4f} ")
            file.write(f"throughput: {rng.gauss(900, 20):.2f} samples/sec\n")


def log_collectives(folder, count):
    with CommLogger(folder, backends=[], sync=False) as comm:
        for _ in comm.iterations(range(count // 100)):
            for number in range(100):
                with comm.collective("allreduce", 1024 << number % 12, "dp", 8):
                    pass
    return count


def baseline_log_collectives(folder, count):
    """`json.dumps` of the same record to a line-buffered file."""
    start = time.perf_counter()
    with open(folder / "baseline.json", "a", buffering=1) as file:
        for number in range(count):
            size, begun = 1024 << number % 12, time.perf_counter()
            seconds, now = time.perf_counter() - begun + 1e-9, datetime.now()
            data = {"stage": "train", "kind": "allreduce", "group": "dp", "group_size": 8, "bytes": size}
            data.update(time=seconds, algbw=size / seconds / 1e9, busbw=size / seconds / 1e9 * 1.75)
            times = {
                "timestamp": str(now.timestamp()),
                "datetime": str(now),
                "elapsedtime": str(begun - start),
            }
            file.write(
                f"DLLL {json.dumps({**times, 'type': 'LOG', 'step': divmod(number, 100), 'data': data})}\n"
            )
    return count


def collectives(path):
    return sum(kind["count"] for kind in summarize_collectives(read_collectives(path))["kinds"].values())


def spreads(groups):
    """Computes each group's statistics, and returns the count of all their values."""
    for times in groups.values():
        times.sort()
        statistics.fmean(times), [times[len(times) * percent // 100] for percent in (50, 90, 99)]
    return sum(map(len, groups.values()))


def baseline_timeline(path):
    """`json.loads` of the whole file, a stack for each tensor, and the union of each name's spans."""
    stacks, spans, groups, tensors = (
        defaultdict(list),
        defaultdict(list),
        defaultdict(list),
        defaultdict(float),
    )
    for event in json.loads(path.read_text().rstrip(",\n") + "]"):
        if event["ph"] == "B":
            stacks[event["pid"]].append(event)
        elif event["ph"] == "E":
            begin = stacks[event["pid"]].pop()
            spans[begin["name"]].append((begin["ts"], event["ts"]))
            if "args" in event:
                seconds = (event["ts"] - begin["ts"]) / 1e6
                groups[begin["name"], 4 * math.prod(json.loads(event["args"]["shape"]))].append(seconds)
                tensors[event["pid"]] += seconds
    for found in spans.values():
        covered = reach = 0
        for start, end in sorted(found):
            covered, reach = covered + max(end - max(start, reach), 0), max(reach, end)
    return spreads(groups)


def baseline_aicb(path):
    """A `csv.DictReader` loop."""
    groups, iterations = defaultdict(list), []
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            key = (
                row["comm_type"],
                row["comm_group"],
                row["comm_group_size"],
                row["msg_size"],
                row["additional"],
            )
            times = iterations if key[0] == "CommType.epoch_end" else groups[key, bool(iterations)]
            times.append(float(row["_elapsed_time"]) / 1000)
    return spreads(groups)


def baseline_comm_log(folder):
    """A `json.loads` loop."""
    groups = defaultdict(list)
    with open(folder / "comm.json") as file:
        for line in file:
            data = json.loads(line[5:]).get("data", {})
            if "kind" in data:
                groups[data["stage"], data["kind"], data["group"], data["group_size"], data["bytes"]].append(
                    data["time"]
                )
    return spreads(groups)


def baseline_extract(path):
    """Each line through the compiled patterns, and through one that finds the compile phases."""
    patterns = [(re.compile(pattern), []) for pattern in PATTERNS.values()]
    with open(path) as file:
        for line in file:
            for pattern, values in patterns:
                if match := pattern.search(line):
                    values.append(float(match[1]))
            PHASE_WORDS.search(line)
    return [round(statistics.fmean(sorted(values)[2:]), 6) for _, values in patterns]


def side_by_side(label, product, baseline):
    """CPU seconds, the best of some rounds. Both must give the same answer."""
    best = [math.inf, math.inf]
    for _ in range(ROUNDS):
        answers = []
        for side, work in enumerate((product, baseline)):
            start = time.process_time()
            answers.append(work())
            best[side] = min(best[side], time.process_time() - start)
        assert answers[0] == answers[1], (label, answers)
    print(f"{label:44}{best[0]:9.2f} s{best[1]:9.2f} s{best[1] / best[0]:7.1f}x", flush=True)


def command(label, *arguments):
    """Wall seconds, CPU seconds and peak memory of a whole process."""
    # A process that is started from this one would inherit its peak, so a small one stands between.
    measured = (
        "import resource, subprocess, sys, time\nstart = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True)\n"
        "usage = resource.getrusage(resource.RUSAGE_CHILDREN)\n"
        "print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"
    )
    words = [sys.executable, "-c", measured, sys.executable, "-m", "tf_perfhooks", *map(os.fspath, arguments)]
    wall, cpu, peak = map(float, subprocess.check_output(words).split())
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    print(f"{label:44}{wall:9.2f} s{cpu:9.2f} s{megabytes:6.0f} MB", flush=True)


class LiveJob:
    """Rank files that grow as a job's do: ten steps a second, and a heartbeat every five seconds."""

    def __init__(self, folder, ranks):
        self.paths, self.ranks, self.step = [folder / keys.log_file_name(n) for n in range(ranks)], ranks, 0
        self.start, self.held_back = time.time(), ""
        with Profiler(folder, backends=[], warmup_steps=0) as profiler, profiler.step():
            pass
        header = json.loads(self.paths[0].read_text().splitlines()[0][5:])["data"]
        header["profiler"]["launch_token"] = "job"
        for rank, path in enumerate(self.paths):
            path.write_text(
                self._line(keys.PARAMETER, {**header, "run_id": "a", "rank": rank, "world_size": ranks})
                + self._line(*ProcessInfo(1, self.start, 5.0, None).to_record())
                + self._line(*SegmentInit("a", "train", rank, ranks, ranks, total_steps=10**8).to_record())
            )

    def _line(self, step, data):
        now = self.start + self.step / 10
        times = {
            "timestamp": f"{now:.6f}",
            "datetime": str(datetime.fromtimestamp(now)),
            "elapsedtime": "1.0",
        }
        return f"DLLL {json.dumps({**times, 'run_id': 'a', 'type': 'LOG', 'step': step, 'data': data})}\n"

    def advance(self, steps):
        lines = []
        for _ in range(steps):
            self.step += 1
            parts = [random.uniform(0.9, 1.1) * part for part in (0.01, 0.07, 0.015, 0.005)]
            metrics = {"loss": random.random(), "accuracy": random.random()}
            step = Step("train", 0, self.step, None, metrics, 32, sum(parts), parts=Parts(*parts))
            lines.append(self._line(*step.to_record("images", self.ranks)))
            if not self.step % 50:
                beat = Heartbeat("train", "compute", 0.05, 60.0, 1 << 38, 1 << 37, 0).to_data()
                sample = {"n": self.step, "cpu_percent": 150.0, "memory_bytes": 1 << 32, **beat}
                lines.append(self._line(keys.SYSTEM, sample))
        # The files are read one after the other, so they never end at one step.
        early, late, self.held_back = (
            "".join(lines),
            self.held_back + "".join(lines[:-2]),
            "".join(lines[-2:]),
        )
        for rank, path in enumerate(self.paths):
            with path.open("a") as file:
                file.write(early if rank % 2 else late)


def watch(folder, ranks, steps, refreshes=30):
    """CPU seconds of reading, judging and drawing: at `steps` steps, and then for each second more."""
    job, follower = LiveJob(folder, ranks), Follower(str(folder))
    for _ in range(steps // 1000):
        job.advance(1000)
    out = Console(file=io.StringIO(), width=160, height=50, force_terminal=True)
    screen, seconds, memory = Screen(out, "out"), [], []
    for second in range(refreshes + 1):
        start = time.process_time()
        snapshot = follower.refresh(second)
        with out.capture():
            out.print(screen.frame(snapshot, ""))
        seconds.append(time.process_time() - start)
        memory.append(psutil.Process().memory_info().rss / 1e6)
        assert (snapshot.recent.step, len(snapshot.ranks)) == (job.step, ranks)
        job.advance(10)
    size = sum(path.stat().st_size for path in job.paths) / 1e6
    times = "".join(
        f"{each:9.2f} s" for each in (seconds[0], statistics.median(seconds[1:]), max(seconds[1:]))
    )
    label = f"{ranks} ranks, {size:,.0f} MB of logs"
    print(f"{label:33}{times}{memory[refreshes // 2]:8.0f} MB{memory[-1]:8.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--watch", action="store_true")
    options = parser.parse_args()
    print(
        f"{'watch, CPU time':33}{'first':>11}{'refresh':>11}{'slowest':>11}{'halfway':>11}{'at the end':>11}"
    )
    for ranks, steps in ((2, 200_000), (512, 4000)):
        with tempfile.TemporaryDirectory() as name:
            watch(Path(name), ranks, steps)
    if options.watch:
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timeline, table, text, spec = (
            folder / file for file in ("t.json", "aicb.csv", "run.log", "spec.yml")
        )
        data = {metric: {"regexp": pattern, "skip": 2} for metric, pattern in PATTERNS.items()}
        runs = {"cmd": "echo loss: 1.0 throughput: {n} samples/sec", "parameters": {"n": [*range(200)]}}
        runs["data"] = {"throughput": {"regexp": PATTERNS["throughput"]}}
        spec.write_text(json.dumps({"saved": {"data": data}, "runs": runs}))
        write_timeline(timeline, 60e6)
        write_aicb(table, 500_000)
        write_text_log(text, 400_000)
        log_collectives(folder, 200_000)

        def extracted():
            return [
                round(found.value, 6) for found in extract(load_spec(spec), text, "saved").metrics.values()
            ]

        print(f"\n{'CPU time':44}{'product':>11}{'baseline':>11}{'ratio':>8}")
        side_by_side(
            "comm, a 60 MB timeline", lambda: collectives(timeline), lambda: baseline_timeline(timeline)
        )
        side_by_side("comm, 500,000 AICB rows", lambda: collectives(table), lambda: baseline_aicb(table))
        side_by_side(
            "comm, 200,000 logged collectives", lambda: collectives(folder), lambda: baseline_comm_log(folder)
        )
        side_by_side("extract, two metrics from 800,000 lines", extracted, lambda: baseline_extract(text))
        side_by_side(
            "CommLogger, 50,000 collectives",
            lambda: log_collectives(folder / "again", 50_000),
            lambda: baseline_log_collectives(folder, 50_000),
        )

        print(f"\n{'Whole commands':44}{'wall':>11}{'CPU':>11}{'peak':>9}")
        command("comm, a 60 MB timeline", "comm", timeline)
        command("extract, 800,000 lines", "extract", spec, text, "--benchmark", "saved")
        write_timeline(timeline, 1e5)
        write_text_log(text, 100)
        command("comm, a small timeline", "comm", timeline)
        command("extract, 200 lines", "extract", spec, text, "--benchmark", "saved")
        command("bench --dry-run, 200 variants", "bench", spec, "--dry-run")
        command("bench, 200 runs of echo", "bench", spec, "--benchmark", "runs", "--out", folder / "results")
        if options.scale:
            write_timeline(timeline, 1e9)
            command("comm, a 1 GB timeline", "comm", timeline)


if __name__ == "__main__":
    main()
