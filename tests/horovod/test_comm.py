import os
import sys

import pytest

from tests.support import ROOT, horovodrun, run
from tf_perfhooks.analysis.collectives import summarize_collectives
from tf_perfhooks.logs.collectives import read_collectives

pytest.importorskip("horovod")

KINDS = ("allgather", "allreduce", "alltoall", "broadcast")


def test_the_sweeps_log_agrees_with_horovods_own_timeline(tmp_path, monkeypatch):
    monkeypatch.setenv("HOROVOD_TIMELINE", str(tmp_path / "timeline.json"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    sizes = ("--min-bytes", 1024, "--max-bytes", 65536, "--factor", 64)
    done = horovodrun(2, ROOT / "examples/collectives/sweep.py", "--out", tmp_path, "--iterations", 3, *sizes)
    assert done.stdout.count("allreduce_count : 6") == 1
    for rank in (0, 1):
        logged = summarize_collectives(read_collectives(tmp_path, rank=rank))
        training = [row for row in logged["collectives"] if row["stage"] == "train"]
        assert [(row["kind"], row["bytes"], row["group_size"], row["count"]) for row in training] == [
            (kind, size, 2, 3) for kind in KINDS for size in (1024, 65536)
        ]
        assert logged["iterations"]["total"] >= sum(row["time"]["total"] for row in training) > 0
    traced = summarize_collectives(read_collectives(tmp_path / "timeline.json"))
    for kind in ("allgather", "allreduce"):
        rows = [row for row in traced["collectives"] if row["kind"] == kind]
        assert [(row["bytes"], row["count"], row["group_size"]) for row in rows] == [
            (1024, 4, 2),
            (65536, 4, 2),
        ]
    assert tuple(traced["kinds"]) == KINDS


def test_tracing_a_graph_is_not_taken_for_communication(tmp_path):
    script = tmp_path / "traced.py"
    script.write_text(
        "import sys, tensorflow as tf, tf_perfhooks\n"
        "comm = tf_perfhooks.CommLogger(sys.argv[1])\n"
        "double = comm.collective('allreduce', lambda x: x.numpy().nbytes)(lambda x: 2 * x)\n"
        "@comm.collective('step', 4)\n"
        "@tf.function\n"
        "def step(x):\n"
        "    with comm.collective('allgather', 4):\n"
        "        return double(x)\n"
        "assert [float(step(tf.constant(x))) for x in (1.0, 2.0)] == [2, 4] and double(tf.ones(3))[0] == 2\n"
    )
    done = run(sys.executable, script, tmp_path)
    assert done.stderr.count("is not timed while its graph is being built") == 1
    rows = summarize_collectives(read_collectives(tmp_path))["collectives"]
    assert [(row["kind"], row["bytes"], row["count"]) for row in rows] == [
        ("allreduce", 12, 1),
        ("step", 4, 2),
    ]
