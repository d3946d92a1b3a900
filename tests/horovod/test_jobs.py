"""Whole jobs under a real horovodrun."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import column, controller, horovodrun, records, run, step_records
from tf_perfhooks import read_log

WORKERS = Path(__file__).parent / "workers"
RATE = "average_images_per_second"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    done = horovodrun(4, WORKERS / "job.py", folder)
    assert "ProfilerWarning" not in done.stderr
    (folder / "stdout.txt").write_text(done.stdout)
    return folder


def measured_rate(folder, prefix="", length=2):
    steps = [record["data"] for record in step_records(folder, length) if "warmup" not in record["data"]]
    steps = [step for step in steps if f"{prefix}samples" in step]
    return sum(step[f"{prefix}samples"] for step in steps) / sum(step[f"{prefix}step_time"] for step in steps)


def test_each_rank_opens_its_own_file_only_and_one_prints(job):
    for rank in range(4):
        name = f"dllogger.rank{rank}.json" if rank else "dllogger.json"
        opened = {Path(path).name for path in json.loads((job / f"rank{rank}.txt").read_text())["opened"]}
        own_stacks = re.compile(rf"{name[:-5]}\.[0-9a-f]{{12}}\.\w+\.stacks")
        assert {each for each in opened if not own_stacks.fullmatch(each)} == {name}
        assert records(job / "everyone" / name)[0]["data"]["cpu_info"]["num"] >= 1
    assert (job / "stdout.txt").read_text().count(f"() {RATE}") == 1
    summary = read_log(job / "everyone").summary()
    assert (summary["complete"], [rank["rank"] for rank in summary["ranks"]]) == (True, [0, 1, 2, 3])


def test_training_is_scaled_and_rank_0s_evaluation_and_prediction_are_not(job):
    folder = job / "everyone"
    last = json.loads((folder / "dllogger.json").read_text().splitlines()[-1][5:])["data"]
    assert (last["world_size"], last[RATE]) == (4, pytest.approx(4 * measured_rate(folder)))
    for prefix in ("eval_", "predict_"):
        assert last[prefix + RATE] == pytest.approx(measured_rate(folder, prefix, 3))


@pytest.mark.parametrize("name", ["chief", "keras chief"])
def test_rank_0_alone_may_be_profiled(job, name):
    assert [path.name for path in (job / name).glob("dllogger*")] == ["dllogger.json"]
    assert read_log(job / name).summary()["throughput"]["value"] == pytest.approx(
        4 * measured_rate(job / name)
    )
    assert None not in column(job / name, "communication_time")


def test_weights_are_the_same_with_and_without(job):
    for rank in range(4):
        weights = json.loads((job / f"rank{rank}.txt").read_text())["weights"]
        # With more than two ranks, Horovod's own order of summation varies from run to run.
        for name in ("estimator with", "keras with", "keras chief"):
            np.testing.assert_allclose(weights[name], weights[f"{name.split()[0]} without"], atol=1e-6)


def test_ranks_may_stop_at_different_steps_and_their_real_samples_are_summed(job):
    summary = read_log(job / "uneven").summary()
    assert (summary["missing_ranks"], summary["throughput"]["value"]) == ([], (4 + 5 + 6 + 7) / 0.5)


def test_a_backend_that_every_rank_constructs_holds_rank_0s_records(job):
    def comparable(path):
        """Only the file hears of the process, and it gets a system sample at once, not at the next step."""
        found = [each for each in records(path) if "run_process" not in each["data"]]
        samples = [each["data"]["cpu_percent"] for each in found if each["step"] == "SYSTEM"]
        return [each for each in found if each["step"] != "SYSTEM"], samples

    assert comparable(job / "copy.json") == comparable(job / "uneven")


def test_a_rank_that_dies_leaves_logs_that_read_and_a_smaller_job_may_follow(job):
    folder = job / "everyone-again"
    folder.mkdir()
    for path in (job / "everyone").glob("dllogger*"):
        (folder / path.name).write_bytes(path.read_bytes())
    assert horovodrun(2, WORKERS / "trouble.py", folder, check=False).returncode
    summary = read_log(folder).summary()
    assert (summary["runs"], summary["world_size"], summary["steps"], summary["complete"]) == (2, 2, 7, False)
    assert [rank["rank"] for rank in summary["ranks"]] == [0, 1]
    first = read_log(folder, run=1).summary()
    assert (first["world_size"], first["complete"], len(first["ranks"])) == (4, True, 4)


if controller() == ["--gloo"]:  # Horovod's elastic mode has no MPI form

    def test_an_elastic_resize_starts_a_segment_with_the_new_size(tmp_path):
        hosts, discover = tmp_path / "hosts", tmp_path / "discover"
        hosts.write_text("localhost:2\n")
        discover.write_text(f"#!/bin/sh\ncat '{hosts}'\n")
        discover.chmod(0o755)
        elastic = ["-np", 2, "--min-np", 1, "--host-discovery-script", discover, "--network-interface", "lo"]
        worker = [sys.executable, WORKERS / "trouble.py", tmp_path, hosts]
        run(Path(sys.executable).with_name("horovodrun"), *elastic, *worker, timeout=200)
        starts = [
            record["data"]["segment_init"] for record in records(tmp_path) if "segment_init" in record["data"]
        ]
        assert [start["world_size"] for start in starts] == [2, 1]
        summary = read_log(tmp_path).summary()
        assert (summary["runs"], summary["complete"], summary["world_size"], summary["measured_steps"]) == (
            1,
            True,
            1,
            8,
        )
        assert summary["throughput"]["value"] == pytest.approx(
            8 * 8 / sum(column(tmp_path, "step_time")[-8:])
        )
        assert [record["step"][1] for record in step_records(tmp_path)] == list(
            range(1, summary["steps"] + 1)
        )
