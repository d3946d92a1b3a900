"""`summary`, `compare` and `export`, as a user runs them."""

import csv
import gzip
import io
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tests.logs.writing import RankFile, line, save, write_job
from tests.support import perfhooks, python
from tf_perfhooks import read_log

HOSTILE = "[bold red]\x1b[2J<img src=x>|`[a](http://b)` @team *x*\n# h"


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path / "job", np.array([[0.001], [0.041]]), np.full((2, 50), 0.05), 0.001)


def test_summary_json_is_what_python_gets(tmp_path):
    RankFile(tmp_path, note="\ud800", big=10**30).train([1, 2], loss=[math.nan, math.inf]).end(loss=math.nan)
    assert strict_json(perfhooks("summary", tmp_path, "--json").stdout) == read_log(tmp_path).summary()


def test_summary_names_the_straggler_and_the_damage(job):
    with (job / "dllogger.rank1.json").open("a") as file:
        file.write("DLLL {\n")
    text = " ".join(perfhooks("summary", job, check=True).stdout.split())
    assert "Throughput 206.2 images/s" in text
    assert "input of rank 1 on host1, which is late by 40 ms" in text
    assert "At best 350.9 images/s (+70%)" in text
    assert f"Skipped 1 damaged line: {job / 'dllogger.rank1.json'} line 56" in text


def test_summary_reads_gzip_from_stdin():
    packed = gzip.compress(line([0, 1], {"loss": 0.5}).encode())
    command = [sys.executable, "-m", "tf_perfhooks", "summary", "-", "--json"]
    assert json.loads(subprocess.check_output(command, input=packed))["metrics"]["loss"]["mean"] == 0.5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("", "is empty"),
        ("a,b\n1,2\n", "no DLLogger"),
        ('DLLL {"ti\n', "line 1 is damaged"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(tmp_path, content, cause):
    path = tmp_path / "log" if content is None else save(tmp_path / "log", content)
    done = perfhooks("summary", path, "--json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_logs_text_stays_text_in_the_terminal_and_in_markdown(tmp_path):
    for name, value in (("base", "plain"), ("new", HOSTILE)):
        RankFile(tmp_path / name, model_name=value, **{HOSTILE: value}).train([1] * 3, **{HOSTILE: 1.0}).end()
    sides = tmp_path / "base", tmp_path / "new"
    for arguments in (["summary", sides[1]], ["compare", *sides]):
        text = perfhooks(*arguments, check=True).stdout
        assert "[bold red]\\x1b[2J<img src=x>" in text
        assert "\x1b" not in text
    html = MarkdownIt().enable("table").render(perfhooks("compare", *sides, "--markdown", check=True).stdout)
    assert "<td><code>[bold red]\\x1b[2J&lt;img src=x&gt;|`[a](http://b)` @team *x*\\n# h</code></td>" in html


def test_export_csv_gives_a_late_key_its_column_and_no_formula(tmp_path):
    late = {"loss": math.nan, "=cmd": "@SUM(A1)\x1b", "step": "-1.5", "shape": [1, 2]}
    path = save(
        tmp_path / "log", line([0, 1], {"loss": -1}) + "DLLL {\n" + line([0, 2], late) + line([], {"a": 1})
    )
    done = perfhooks("export", path, "--to", "csv", check=True)
    assert list(csv.reader(io.StringIO(done.stdout))) == [
        ["rank", "timestamp", "epoch", "step", "loss", "'=cmd", "data.step", "shape"],
        ["0", "1000.0", "0", "1", "-1", "", "", ""],
        ["0", "1000.0", "0", "2", "nan", "'@SUM(A1)\\x1b", "-1.5", "[1, 2]"],
    ]
    assert "line 2" in done.stderr


def test_export_jsonl_of_all_ranks(tmp_path):
    for rank in range(2):
        RankFile(tmp_path, rank, 2).train([1], loss=math.inf, note="é").log("SYSTEM", {"n": 1}).end()
    perfhooks("export", tmp_path, "--all-ranks", "-o", tmp_path / "steps.jsonl", check=True)
    assert list(map(strict_json, (tmp_path / "steps.jsonl").read_text().splitlines())) == [
        {
            "rank": rank,
            "timestamp": 1001,
            "epoch": 0,
            "step": 1,
            "samples": 10,
            "step_time": 1,
            "loss": None,
            "note": "é",
        }
        for rank in range(2)
    ]


def test_reading_imports_no_framework_and_no_extra(job):
    source = """
        import sys
        from tf_perfhooks import read_log
        from tf_perfhooks.cli import compare, export, report, summary
        read_log(sys.argv[1]).summary()
        print(*{"tensorflow", "keras", "horovod", "pandas", "plotly"} & set(sys.modules))
    """
    assert python(source, job).stdout == "\n"
