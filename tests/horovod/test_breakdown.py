"""A delay planted on rank 1 is found, on the right rank and in the right part."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import column, horovodrun, step_records
from tf_perfhooks import read_log

DELAY = 0.04


@pytest.fixture(scope="module", params=["estimator", "estimator_v1", "keras", "loop", "tape", "tape_eager"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    done = horovodrun(2, Path(__file__).parent / "workers" / "delays.py", request.param, folder)
    assert "ProfilerWarning" not in done.stderr
    return folder


def times(folder, rank, part):
    return np.array(column(folder / ("dllogger.rank1.json" if rank else "dllogger.json"), f"{part}_time")[4:])


@pytest.mark.parametrize(
    ("place", "part"), [("input", "input"), ("forward", "compute"), ("backward", "compute"), ("host", "host")]
)
def test_the_delay_is_attributed(folder, place, part):
    late = np.median(times(folder / place, 1, part)) - np.median(times(folder / place, 0, part))
    assert late == pytest.approx(DELAY, rel=0.2)
    assert np.median(times(folder / place, 0, "communication")) > 0.8 * DELAY
    assert times(folder / place, 0, "step").sum() == pytest.approx(
        times(folder / place, 1, "step").sum(), rel=0.05
    )
    diagnosis = read_log(folder / place).summary()["diagnosis"]
    assert (diagnosis["straggler"]["rank"], diagnosis["straggler"]["cause"], diagnosis["bottleneck"]) == (
        1,
        part,
        part,
    )


def test_the_parts_add_up(folder):
    parts = sum(times(folder / "input", 1, part) for part in ("input", "compute", "communication", "host"))
    steps = step_records(folder / "input" / "dllogger.rank1.json")[4:]
    parts += [step["data"].get("profiler_time", 0) for step in steps]
    np.testing.assert_allclose(parts, times(folder / "input", 1, "step"), atol=1e-5)


def test_equal_ranks_have_no_straggler(folder):
    diagnosis = read_log(folder / "none").summary()["diagnosis"]
    assert (diagnosis["straggler"], diagnosis["bottleneck"]) == (None, "compute")


def test_under_accumulation_every_batch_counts_and_every_fourth_communicates(folder):
    assert column(folder / "accumulation", "samples") == [8] * 44
    typical = np.median(times(folder / "accumulation", 0, "communication").reshape(-1, 4), axis=0)
    assert typical[:3].max() < 0.2 * DELAY < 3 * DELAY < typical[3]
    quick, slow = (np.median(times(folder / "accumulation", rank, "compute")) for rank in (0, 1))
    assert slow - quick == pytest.approx(DELAY, rel=0.2)


def test_weights_are_identical_with_and_without(folder):
    with_profiler, without = json.loads((folder / "weights.txt").read_text())
    assert with_profiler == without
