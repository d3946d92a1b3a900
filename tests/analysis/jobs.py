"""Writes small jobs with troubles, and reads what is found in them."""

import itertools

import numpy as np
import pytest

from tests.logs.writing import PARTS, RankFile
from tf_perfhooks import read_log
from tf_perfhooks.records.causes import Cost, Costs, Stage, Trace

STEPS, WORK, MIB = 150, 0.025, 2**20
N = np.arange(1, STEPS + 1)


def job_writer(tmp_path):
    """Writes ranks in lock step. A delay is for all ranks, or a list with one for each."""
    names = itertools.count()

    def write(ranks=2, records=(), beats=None, epoch=STEPS, loss=1.0, noise=0.02, gpus=None, **delays):
        folder, rng, parts = tmp_path / str(next(names)), np.random.default_rng(0), {}
        for part, usual in (("input", 0.0002), ("compute", WORK), ("host", 0.001)):
            delay = delays.get(part, 0)
            delay = [np.broadcast_to(each, STEPS) for each in delay] if isinstance(delay, list) else delay
            parts[part] = usual * rng.lognormal(0, noise, (ranks, STEPS)) + delay
        busy = sum(parts.values())
        times = busy.max(axis=0) + 0.001
        for rank in range(ranks):
            file = RankFile(
                folder,
                rank,
                ranks,
                hostname="a",
                mem_info={"usable_bytes": 4096 * MIB},
                gpu_info={"usable": gpus},
            ).segment()
            own = (parts["input"][rank], parts["compute"][rank], times - busy[rank], parts["host"][rank])
            columns = {
                "step_time": times,
                **dict(zip(PARTS, own)),
                "loss": np.broadcast_to(loss, busy.shape)[rank],
            }
            for index, n in enumerate(N.tolist()):
                file.time += float(times[index])
                data = {key: float(values[index]) for key, values in columns.items()}
                file.log([index // epoch, n], {"samples": 10, **data})
                if beats and n % 10 == 0:
                    file.log("SYSTEM", {"n": n, **beats(rank, n)})
            for record in records(rank) if callable(records) else records:
                file.log(*(record if isinstance(record, tuple) else record.to_record()))
            file.end()
        return {**read_log(folder).summary(), "folder": folder}

    return write


def troubles(summary, *keys):
    found = [
        each for each in summary["findings"] if (each["kind"], each["part"]) != ("bottleneck", "compute")
    ]
    return [tuple(each[key] for key in ("kind", *keys)) for each in found]


def assert_comes_true(finding, summary, fixed):
    rate, wall = summary["throughput"]["value"], summary["wall_time"]["total"]
    assert finding["best_throughput"] - rate == pytest.approx(fixed["throughput"]["value"] - rate, rel=0.1)
    assert finding["gain"] == pytest.approx(1 - fixed["wall_time"]["total"] / wall, rel=0.1)


def pipeline(seconds, first=1, reason="start", **stage):
    stages = [Stage("from_generator(read)", 0.001, 0.001), Stage("map(decode)", seconds, seconds, **stage)]
    return Trace(reason, first, first + 3, max(seconds, WORK), seconds + 0.001, stages)


def costs(*entries):
    """Each is a kind, a name, and the seconds at each step."""
    found = [
        Cost(kind, name, float(each.sum()), int((each > 0).sum()), float(each.max()), int(each.argmax()) + 1)
        for kind, name, each in entries
    ]
    return Costs(1, STEPS, False, found)


def span(seconds):
    return "PARAMETER", {"span": {"kind": "eval", "seconds": seconds}}
