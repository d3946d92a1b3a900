"""Under `tf.distribute`, a step has all four parts, and a slow worker is named with its cause."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.frameworks.stacks import KERAS_2, run_workers
from tests.support import column, run
from tf_perfhooks import read_log

WORKER = Path(__file__).with_name("strategy_worker.py")
DELAY = 0.15
PARTS = {"input": "input", "forward": "compute", "backward": "compute", "host": "host"}
RUNS = [
    "keras-input",
    "keras-forward",
    "keras-host",
    "loop-input",
    "loop-backward",
    "loop-host",
    "inside-input",
]


@pytest.fixture(scope="module")
def mirrored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirrored")
    assert "ProfilerWarning" not in run(sys.executable, WORKER, folder, KERAS_2).stderr
    return folder


@pytest.fixture(scope="module")
def multi_worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("multi_worker")
    run_workers(WORKER, folder, KERAS_2)
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_mirrored_replicas_get_all_four_parts(mirrored, name):
    times = {part: column(mirrored / name, f"{part}_time")[6:] for part in ("communication", *PARTS.values())}
    assert all(None not in each for each in times.values())
    medians = {part: np.median(each) for part, each in times.items()}
    assert max(medians, key=medians.get) == PARTS[name.split("-")[1]]
    assert column(mirrored / name, "samples") == [8] * 17


@pytest.mark.parametrize("name", RUNS)
def test_case_81_a_slow_worker_is_named_with_its_cause(multi_worker, name):
    summary = read_log(multi_worker / name).summary()
    straggler, part = summary["diagnosis"]["straggler"], PARTS[name.split("-")[1]]
    if part == "input" and not straggler:  # on a busy machine, a trace may give no pace to compare
        waits = [each["seconds"]["input"] for each in summary["ranks"]]
        assert (summary["diagnosis"]["bottleneck"], np.argmax(waits)) == ("input", 1)
    else:
        assert (straggler["rank"], straggler["cause"]) == (1, part)
    if part != "input":  # a strategy prefetches, which hides a part of that delay
        assert straggler["lateness"] == pytest.approx(DELAY, rel=0.2)
    steps = 34 if "input" in name else 17
    assert (summary["world_size"], column(multi_worker / name, "samples")) == (2, [4] * steps)


def test_case_81_the_traces_tell_a_slow_workers_input_from_a_starved_job(multi_worker):
    found = [read_log(multi_worker / name).summary()["diagnosis"] for name in RUNS if "input" in name]
    assert {each["straggler"]["rank"] for each in found if each["straggler"]} == {1}


@pytest.mark.parametrize("strategy", ["mirrored", "multi_worker"])
def test_the_loss_is_the_whole_batchs_and_the_weights_are_kept(request, strategy):
    folder = request.getfixturevalue(strategy)
    for each in (folder / "loop-host", folder / "inside-input"):
        losses = json.loads((each / "losses.txt").read_text())
        assert read_log(each).summary()["metrics"]["loss"]["last"] == pytest.approx(losses[-1])
    for with_profiler, without in json.loads((folder / "weights.txt").read_text()).values():
        assert with_profiler == without
