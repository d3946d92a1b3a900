"""How fast a log becomes a summary, against standard-library loops into columns, and how long commands take.

python benchmarks/reading.py            about a minute and a half
python benchmarks/reading.py --scale    also 10 million steps and 512 ranks, which take 5 GB of disk
"""

from __future__ import annotations

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from tf_perfhooks.records.keys import log_file_name

BASELINE = """
import json
from collections import defaultdict

def work(path):
    columns = defaultdict(list)
    with open(path) as file:
        for line in file:
            record = json.loads(line[5:])
            if record["type"] == "LOG" and isinstance(record["step"], list) and record["step"]:
                columns["step"].append(record["step"][-1])
                for key, value in record["data"].items():
                    columns[key].append(value)
    return len(columns["step"])
"""
STDOUT_BASELINE = r"""
import re
from collections import defaultdict

RECORD = re.compile(r"DLL (\S+ \S+) - \((\d+), (\d+)\) (.*)")
PAIR = re.compile(r"(\S+) : (\S+)")

def work(path):
    columns = defaultdict(list)
    with open(path) as file:
        for line in file:
            if match := RECORD.search(line):
                columns["step"].append(int(match[3]))
                for key, value in PAIR.findall(match[4]):
                    columns[key].append(float(value))
    return len(columns["step"])
"""
NVLOG_BASELINE = r"""
import re
from collections import defaultdict

RECORD = re.compile(r':::NVLOGv\S+ \S+ (\S+) \(\S+\) (\w+): "?([^"\n]*)')

def work(path):
    columns = defaultdict(list)
    with open(path) as file:
        for line in file:
            if match := RECORD.search(line):
                columns[match[2]].append(float(match[3]))
    return len(columns["iteration"])
"""
PRODUCT = """
import tf_perfhooks.analysis.summary
from tf_perfhooks import read_log

def work(path):
    return read_log(path).summary()["steps"]
"""
TIMED = """
import resource, sys, time
wall, cpu = time.perf_counter(), time.process_time()
steps = work(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
print(steps, time.perf_counter() - wall, time.process_time() - cpu, peak)
"""
START = 1_700_000_000
DISTINCT = 5000


def line(seconds: float, step: str, data: str, own: bool = True) -> str:
    date = datetime.fromtimestamp(START + seconds, timezone.utc).isoformat(" ", "microseconds")
    run = '"run_id": "5f0c2a9be713", ' if own else ""
    return (
        f'DLLL {{"timestamp": "{START + seconds:.6f}", "datetime": "{date}", "elapsedtime": "{seconds:.6f}", '
        f'{run}"type": "LOG", "step": {step}, "data": {data}}}\n'
    )


def profiler_step(rng: random.Random) -> dict[str, float]:
    parts = {
        f"{part}_time": rng.gauss(mean, mean / 20)
        for part, mean in (("input", 0.002), ("compute", 0.03), ("communication", 0.01), ("host", 0.001))
    }
    seconds = sum(parts.values())
    return {
        "loss": rng.random(),
        "samples": 32,
        "step_time": seconds,
        "images_per_second": 32 / seconds,
        **parts,
    }


def four_floats(rng: random.Random) -> dict[str, float]:
    return {key: rng.random() for key in ("loss", "dice_loss", "total_loss", "images_per_second")}


def sometimes_null(rng: random.Random) -> dict[str, float | None]:
    return {**profiler_step(rng), **{f"dice_{n}": rng.choice((rng.random(), None)) for n in range(12)}}


def varying_keys(rng: random.Random) -> dict[str, float]:
    return {**profiler_step(rng), **{f"loss_{n}": rng.random() for n in sorted(rng.sample(range(24), 4))}}


def write_stdout(path: Path, steps: int, tag: str = "") -> Path:
    rng = random.Random(0)
    with path.open("w") as file:
        for step in range(steps):
            date = datetime.fromtimestamp(START + step * 0.043).isoformat(" ", "microseconds")
            pairs = "".join(f" {key} : {value} " for key, value in four_floats(rng).items())
            file.write(f"{tag}DLL {date} - (0, {step}){pairs}\n")
            if not step % 20:
                file.write(f"{tag}INFO:tensorflow:global_step/sec: {rng.gauss(23, 1):.4f}\n")
    return path


def write_nvlog(path: Path, steps: int) -> Path:
    rng = random.Random(0)
    with path.open("w") as file:
        for step in range(steps):
            for key, value in {"iteration": step, **four_floats(rng)}.items():
                file.write(f':::NVLOGv0.3.1 UNet {START + step * 0.043:.9f} (hook.py:71) {key}: "{value}"\n')
    return path


def write(path: Path, steps: int, make=profiler_step, rank: int = 0, ranks: int = 1) -> Path:
    rng, own = random.Random(rank), make is not four_floats
    data = [json.dumps(make(rng)) for _ in range(min(DISTINCT, steps))]
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        if own:
            place = {"run_id": "5f0c2a9be713", "rank": rank, "world_size": ranks}
            segment = {**place, "mode": "train", "processes": ranks, "unit": "images", "setup_time": 1.0}
            for record in ({"run_init": True, "log_version": 1, **place}, {"segment_init": segment}):
                file.write(line(0, '"PARAMETER"', json.dumps(record)))
        for step in range(1, steps + 1):
            file.write(line(step * 0.043, f"[0, {step}]", data[step % len(data)], own))
            if own and not step % 116:  # every five seconds
                sample = {"n": step, "cpu_percent": rng.random() * 100, "memory_bytes": 1 << 30}
                file.write(line(step * 0.043, '"SYSTEM"', json.dumps(sample)))
        for step, record in (('"PARAMETER"', {"run_final": True}), ("[]", {"steps": steps})) if own else ():
            file.write(line(steps * 0.043, step, json.dumps(record)))
    return path


def timed(source: str, path: Path, steps: int) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MB, in a process of its own."""
    done = subprocess.run([sys.executable, "-c", source + TIMED, path], check=True, stdout=subprocess.PIPE)
    found, wall, cpu, peak = map(float, done.stdout.split())
    if found != steps:
        raise SystemExit(f"read {found:.0f} of {steps} steps in {path}")
    return wall, cpu, peak


def medians(rows: list[tuple[float, ...]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rows)]


def against(name: str, baseline: str, path: Path, steps: int, rounds: int) -> None:
    pairs = [(timed(baseline, path, steps), timed(PRODUCT, path, steps)) for _ in range(rounds)]
    theirs, ours = (medians(list(side)) for side in zip(*pairs))
    wall, cpu = medians([(base[0] / new[0], base[1] / new[1]) for base, new in pairs])
    sides = "".join(f"{side[0]:7.2f} s{side[2]:5.0f} MB" for side in (ours, theirs))
    print(f"{f'{steps:,} {name}':50}{sides}{wall:7.2f}x{cpu:7.2f}x", flush=True)
    path.unlink()


def write_job(folder: Path, ranks: int, steps: int) -> Path:
    for rank in range(ranks):
        write(folder / log_file_name(rank), steps, profiler_step, rank, ranks)
    return folder


def commands(folder: Path, ranks: int, steps: int) -> None:
    """Wall seconds of whole processes. `compare` reads two such folders."""
    out, seconds = write_job(folder / "out", ranks, steps), []
    other, page = shutil.copytree(out, folder / "other"), folder / "report.html"
    for words in (["summary"], ["runs"], ["report", "-o", page], ["compare", other]):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tf_perfhooks", *words, out], check=True, capture_output=True)
        seconds.append(time.perf_counter() - start)
    print(f"{f'{ranks} x {steps:,} steps':26}" + "".join(f"{each:8.2f} s" for each in seconds), flush=True)


def growth(folder: Path, sizes: list[tuple[int, int]]) -> None:
    for ranks, steps in sizes:
        with tempfile.TemporaryDirectory(dir=folder) as out:
            _, cpu, peak = timed(PRODUCT, write_job(Path(out), ranks, steps), steps)
        records = ranks * steps
        print(
            f"{ranks} x {steps:,} steps: {cpu:.2f} s of CPU and {peak:.0f} MB, "
            f"{1e6 * cpu / records:.2f} us and {1e6 * peak / records:.0f} bytes a record"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--scale", action="store_true")
    options = parser.parse_args()
    many, fewer = options.records, options.records * 3 // 10
    rows = [
        ("profiler steps", BASELINE, write, many),
        ("records of four floats", BASELINE, partial(write, make=four_floats), many),
        ("steps with 12 metrics that may be null", BASELINE, partial(write, make=sometimes_null), fewer),
        ("steps with 4 of 24 metrics each", BASELINE, partial(write, make=varying_keys), fewer),
        ("steps on stdout", STDOUT_BASELINE, write_stdout, fewer),
        ("steps on horovodrun's stdout", STDOUT_BASELINE, partial(write_stdout, tag="[0]<stdout>:"), fewer),
        ("steps of five NVLOG lines", NVLOG_BASELINE, write_nvlog, fewer),
    ]
    with tempfile.TemporaryDirectory() as name:
        print(f"{'To a summary':50}{'product':>17}{'baseline':>17}{'wall':>8}{'CPU':>8}")
        for title, baseline, writer, steps in rows:
            against(title, baseline, writer(Path(name, "long.log"), steps), steps, options.rounds)
        print(f"\n{'Whole commands':26}{'summary':>10}{'runs':>10}{'report':>10}{'compare':>10}")
        for ranks, steps in ((1, 200), (1, fewer), (512, many // 1000)):
            with tempfile.TemporaryDirectory(dir=name) as folder:
                commands(Path(folder), ranks, steps)
        if options.scale:
            growth(Path(name), [(1, 1_000_000), (1, 10_000_000), (64, 10_000), (512, 10_000)])


if __name__ == "__main__":
    main()
