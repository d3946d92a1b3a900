"""Writes logs for the readers' tests: line by line, with any wall clock, rank and timings."""

import json
from pathlib import Path

import numpy as np

from tf_perfhooks.records import keys
from tf_perfhooks.records.causes import Features

PARTS = keys.PART_KEYS
NO_PREFETCH = Features(prefetch=False)


def line(step, data, time=1000.0, **envelope):
    record = {"timestamp": repr(time), "datetime": "", **envelope, "type": "LOG", "step": step, "data": data}
    return f"DLLL {json.dumps(record)}\n"


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


class RankFile:
    """One rank's file in the profiler's layout. Each record moves the wall clock by its step time."""

    def __init__(self, folder, rank=0, world_size=1, *, time=1000.0, run_id="a", token=None, **header):
        self.path = Path(folder, keys.log_file_name(rank))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.rank = rank if isinstance(rank, int) else 0
        self.world_size, self.time, self.run_id, self.n = world_size, time, run_id, 0
        start = {"run_init": True, "log_version": 1, "run_id": run_id, "rank": self.rank}
        start.update(world_size=world_size, hostname=f"host{rank}", profiler={"launch_token": token})
        self.log("PARAMETER", {**start, **header})

    def log(self, step, data):
        return self._write([line(step, data, self.time)])

    def segment(self, mode="train", **changes):
        start = {"run_id": self.run_id, "mode": mode, "rank": self.rank, "world_size": self.world_size}
        start.update(processes=self.world_size, unit="images", warmup_steps=0, setup_time=0.0)
        return self.log("PARAMETER", {"segment_init": {**start, **changes}})

    def steps(self, times, samples=10, warmup=0, mode="train", **columns):
        """A column is one value for all steps, or one for each."""
        columns = {"samples": samples, "step_time": times, **columns}
        lists = [np.broadcast_to(np.asarray(each), len(times)).tolist() for each in columns.values()]
        lines = []
        for index, values in enumerate(zip(*lists)):
            self.time += times[index]
            self.n += mode == "train"
            data = {keys.PREFIXES[mode] + key: value for key, value in zip(columns, values)}
            step = [0, self.n] if mode == "train" else [0, self.n, index + 1]
            lines.append(line(step, {**data, "warmup": True} if index < warmup else data, float(self.time)))
        return self._write(lines)

    def train(self, times, **columns):
        return self.segment().steps(times, **columns)

    def end(self, **summary):
        return self.log("PARAMETER", {"run_final": True}).log([], summary)

    def _write(self, lines):
        with self.path.open("a") as file:
            file.writelines(lines)
        return self


class NamedFile(RankFile):
    """Each line names its run, as the profiler's do."""

    def _write(self, lines):
        return super()._write(
            each.replace('"type"', f'"run_id": "{self.run_id}", "type"', 1) for each in lines
        )


def write_job(folder, input, compute, host, transfer=0.005, communicates=True, features=NO_PREFETCH):
    """Ranks in lock step. Each part is ranks by steps, and at an allreduce all wait for the last."""
    input, compute, host = np.broadcast_arrays(input, compute, host)
    busy = input + compute + host
    waiting, ahead = np.zeros(busy.shape), np.zeros(len(busy))
    for step, meets in enumerate(np.broadcast_to(communicates, busy.shape[1])):
        ahead += busy[:, step]
        if meets:
            waiting[:, step] = ahead.max() - ahead + transfer
            ahead[:] = 0
    for rank in range(len(busy)):
        parts = dict(zip(PARTS, (input[rank], compute[rank], waiting[rank], host[rank])))
        file = RankFile(folder, rank, len(busy))
        if features:
            file.log(*features.to_record())
        file.train(busy[rank] + waiting[rank], **parts).end()
    return folder


def correlated(rng, steps, mean=0.1, spread=0.05, correlation=0.8):
    """Step times of a first-order autoregressive process with the given marginal relative spread."""
    noise = rng.standard_normal(steps).tolist()
    for index in range(1, steps):
        noise[index] = correlation * noise[index - 1] + (1 - correlation**2) ** 0.5 * noise[index]
    return mean * (1 + spread * np.array(noise))


def write_results(folder, rates, logs=True, **more):
    """A sweep's results, from each variant's rate in each repeat. None is a repeat that failed."""
    variants = []
    for name, values in rates.items():
        repeats = []
        for index, value in enumerate(values):
            home = f"{len(variants)}/repeat{index}"
            if logs and value:
                RankFile(folder / home).train([10 / value] * 50).end()
            log = f"{home}/dllogger.json" if logs and value else None
            repeats.append(
                {"exit_code": int(not value), "log": log, "results": {"throughput": {"mean": value}}}
            )
        mean = None if None in values else sum(values) / len(values)
        status = "passed" if mean else "failed"
        variants.append(
            {"name": name, "status": status, "results": {"throughput": {"mean": mean}}, "repeats": repeats}
        )
    return save(folder / "results.json", json.dumps({"perfhooks_results": 1, "variants": variants, **more}))
