"""A folder gives the same through every command after its files have been compressed."""

import json
import os
import shutil

import numpy as np
import pytest
from xopen import xopen

from tests.logs.writing import NamedFile, write_job, write_results
from tf_perfhooks import read_log
from tf_perfhooks.analysis.live import text
from tf_perfhooks.analysis.live.follower import Follower
from tf_perfhooks.records import health, stacks

SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def compress(path, suffix=".gz", keep=False):
    """As the compression programs do, it keeps the file's date."""
    with xopen(f"{path}{suffix}", "wb", threads=0) as file:
        file.write(path.read_bytes())
    shutil.copystat(path, f"{path}{suffix}")
    if not keep:
        path.unlink()


@pytest.mark.parametrize(("count", "keep"), [(4, False), (1, False), (4, True)], ids=["all", "one", "copies"])
def test_every_command_gives_the_same(tmp_path, command, count, keep):
    out = write_job(
        tmp_path / "out", np.array([[0.001], [0.041], [0.001], [0.001]]), np.full((4, 60), 0.05), 0.001
    )
    other, page = shutil.copytree(out, tmp_path / "other"), tmp_path / "page.html"

    def results():
        commands = (
            ["summary", "--json"],
            ["runs"],
            ["compare", other],
            ["export", "--to", "csv"],
            ["report", "-o", page],
        )
        done = [command(*words, out) for words in commands]
        assert [each.status for each in done] == [0] * len(commands)
        live = Follower(str(out)).refresh(0)
        return done, page.read_text(), text.status(live), text.findings(live), text.ranks(live, 4)

    expected = results()
    for path, suffix in zip(sorted(out.iterdir())[:count], SUFFIXES):
        compress(path, suffix, keep)
    assert results() == expected


def test_a_launch_after_the_compression_is_the_next_run(tmp_path):
    for run_id, start in (("old", 1000.0), ("new", 2000.0)):
        for rank in range(2):
            file = NamedFile(tmp_path, rank, 2, run_id=run_id, token=run_id, time=start)
            file.train([0.1] * 20, loss=start).end()
            with file.path.open("a") as opened:
                opened.write("DLLL {damaged\n")
            if run_id == "old":
                compress(file.path)
    old, new = read_log(tmp_path, run=1), read_log(tmp_path)
    assert [(run.runs, len(run.ranks), run.series("loss", 1)[0]) for run in (old, new)] == [
        (2, 2, 1000),
        (2, 2, 2000),
    ]
    assert new.skipped == {str(path): [25] for path in tmp_path.iterdir()}
    assert Follower(str(tmp_path)).refresh(0).run_id == "new"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_crash_keeps_its_stack(tmp_path, suffix):
    file = NamedFile(tmp_path).log(*health.ProcessInfo(1, 0.0, 5.0, None).to_record()).train([0.1] * 20)
    dump = "Fatal Python error: Segmentation fault\n\n"
    dump += 'Current thread 0x1 (most recent call first):\n  File "a.py", line 3 in f\n'
    for cause in stacks.CAUSES:
        stacks.dump_path(file.path, "a", cause).write_text(dump if cause == stacks.CRASHED else "")
    os.utime(file.path, (1002, 1002))
    expected = read_log(tmp_path).summary()
    assert expected["incident"]["stack"] == 'File "a.py", line 3, in f'
    for path in list(tmp_path.iterdir()):
        compress(path, suffix)
    assert read_log(tmp_path).summary() == expected


def test_a_sweeps_results_still_find_their_logs(tmp_path, command):
    sides = [
        write_results(tmp_path / name, {"a": [rate, rate + 1]}) for name, rate in (("x", 100), ("y", 99))
    ]
    expected = json.loads(command("compare", *sides, "--json").out)
    for path in list(tmp_path.rglob("dllogger.json")):
        compress(path)
    assert json.loads(command("compare", *sides, "--json").out) == expected
