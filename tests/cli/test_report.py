"""`perfhooks report`, and its page in a real browser."""

import json
import math
import os
import re
import shutil

import numpy as np
import pytest

from tests.logs.writing import RankFile, line, save, write_job, write_results
from tests.support import perfhooks, python, run
from tf_perfhooks import Profiler
from tf_perfhooks.analysis.report import Report
from tf_perfhooks.records.causes import CALLBACK, START, Cost, Costs, Op, Stage, Trace

pytest.importorskip("plotly")

HOSTILE = '</script><script>document.title="owned"</script><a href="http://localhost/">x</a>$title'


def figures(html):
    return json.loads(re.search(r'id="figures">(.*?)</script>', html)[1])


@pytest.fixture
def rendered(tmp_path):
    """Makes the report of some paths, and gives the page after its scripts have run, without them."""
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")

    def render(*paths):
        page = tmp_path / "report.html"
        perfhooks("report", *paths, "-o", page, check=True)
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'browser'}"]
        done = run(browser, *options, *offline, "--enable-logging=stderr", "--dump-dom", page.as_uri())
        assert not re.findall(r".*CONSOLE.*", done.stderr)
        dom = re.sub(r"<(script|style)\b.*?</\1>", "", done.stdout, flags=re.DOTALL)
        assert dom.count('class="plot js-plotly-plot"') == len(figures(page.read_text())) > 0
        return dom

    return render


def test_runs_overlay_under_their_diagnosis_and_text_stays_text(tmp_path, rendered):
    write_job(tmp_path / "slow", np.array([[0.001], [0.041]]), np.full((2, 50), 0.05), 0.001)
    file = RankFile(tmp_path / "<a href='x'>run", model_name=HOSTILE, **{HOSTILE: HOSTILE})
    file.train([0.1] * 50, warmup=5, loss=np.linspace(1, 0, 50), **{HOSTILE: 1.0})
    file.log("SYSTEM", {"n": 50, "cpu_percent": 80}).end()
    dom = rendered(tmp_path / "slow", file.path.parent)
    titles = [
        "input of rank 1",
        "<h3>Throughput",
        "<h3>loss",
        "<h3>Distribution",
        "<h3>Breakdown",
        "<h3>cpu_percent",
    ]
    places = [dom.index(title) for title in [*titles, "<h3>Hardware"]]
    assert places == sorted(places)
    assert dom[places[1] : places[2]].count('class="js-line"') >= 2
    assert 'class="shape-group"' in dom[places[1] : places[2]]
    assert "&lt;/script&gt;&lt;script&gt;" in dom
    assert "<title>owned" not in dom
    assert not re.search(r"<a [^>]*href", re.sub(r'data-unformatted="[^"]*"', "", dom))


def test_the_incident_leads_and_the_names_in_a_trace_stay_text(tmp_path, rendered):
    with pytest.raises(OverflowError), Profiler(tmp_path / "dead", warmup_steps=0, backends=[]) as profiler:
        for step in profiler.steps(range(30)):
            profiler.log(loss=math.exp(0 if step < 20 else math.nan if step < 25 else 1000))
    file = RankFile(tmp_path / "slow").train([0.1] * 50, input_time=0.06, compute_time=0.01, host_time=0.03)
    stages = [Stage(f"map({HOSTILE})", 0.075, 0.075), Stage("batch", 0.025, 0.025)]
    file.log(*Trace(START, 1, 3, 0.1, 0.1, stages, [Op(f"op {HOSTILE}", 0.004)], 0.01).to_record())
    file.log(*Costs(1, 50, False, [Cost(CALLBACK, f"call {HOSTILE}", 1.5, 50, 0.03, 1)]).to_record()).end()
    dom = rendered(tmp_path / "slow", tmp_path / "dead")
    marks = ["wide incident", '"found"', '"found invalidates"', "<h3>Parts of a step", "<h3>Input pipeline"]
    places = [dom.index(mark) for mark in marks]
    assert places == sorted(places)
    assert re.findall(r'"bar"><div style="width: (.*?)%', dom) == ["100.0", "33.3", "100.0"]
    assert dom.count("<h3>Slowest ops") == 1
    for start in ("map(", "op ", "call "):
        assert f"{start}&lt;/script&gt;&lt;script&gt;" in dom
    assert "<title>owned" not in dom
    assert not re.search(r"<a [^>]*href", dom)


def test_a_scaling_sweep_has_its_plots(tmp_path, rendered):
    scaling = [
        {"np": 1, "throughput": 100, "unit": "images/s", "speedup": 1, "efficiency": 1},
        {"np": 2, "throughput": 160, "efficiency": 0.8, "efficiency_low": 0.75, "efficiency_high": 0.85},
    ]
    dom = rendered(write_results(tmp_path, {"np_1": [100], "np_2": [160]}, scaling=scaling))
    assert "80.0% (75.0% to 85.0%)" in dom
    assert "<h3>Scaling efficiency" in dom


def test_a_sweeps_bars_carry_the_spread_of_its_repeats(tmp_path):
    path = write_results(tmp_path, {"a": [99, 100, 101], "failed": [None]}, logs=False)
    [bars] = figures(Report([path]).html())[0]["data"]
    assert (bars["y"], bars["x"], bars["error_x"]["array"]) == (
        ["a"],
        [100],
        pytest.approx([2.484], abs=1e-3),
    )


def test_a_million_steps_make_a_small_page_that_keeps_the_spikes(tmp_path):
    path = RankFile(tmp_path).segment().path
    template = line([0, "N"], {"samples": 10, "step_time": "T", "loss": "L", "host_time": 0.1}).encode()
    template = template.replace(b'"N"', b"%d").replace(b'"T"', b"%b").replace(b'"L"', b"%b")
    with path.open("ab") as file:
        file.writelines(
            template
            % (n, b"5.0" if n == 123_457 else b"0.1%d" % (n % 97), b"77.0" if n == 999_001 else b"0.5")
            for n in range(1, 1_000_001)
        )
    html = Report([tmp_path]).html()
    path.unlink()
    assert len(html.encode()) < 10_000_000
    rate, host, loss = (dict(zip(each["data"][0]["x"], each["data"][0]["y"])) for each in figures(html)[:3])
    assert list(host.values()) == [100] * 200
    assert (rate[123_457], loss[999_001]) == (2, 77)


def test_someone_elses_log_is_drawn_too(tmp_path):
    path = save(tmp_path / "log", "".join(line([0, 10 * n], {"ips": n, "loss": 1 / n}) for n in (1, 2)))
    lines = [(each["data"][0]["x"], each["data"][0]["y"]) for each in figures(Report([path]).html())]
    assert lines == [([10, 20], [1, 2]), ([10, 20], [1, 0.5])]


def test_without_plotly_it_says_what_to_install(tmp_path):
    source = "import sys; sys.modules['plotly'] = None; from tf_perfhooks.cli import main; main()"
    done = python(source, "report", RankFile(tmp_path).path, "-o", tmp_path / "page", check=False)
    assert (done.returncode, "pip install plotly" in done.stderr) == (2, True)


def test_the_charts_show_the_jobs_values(tmp_path):
    for rank, (loss, samples) in enumerate([(1.0, 30), (3.0, 10)]):
        file = RankFile(tmp_path, rank, 2).train([1] * 2, samples=samples, loss=loss)
        with file.path.open("a") as opened:
            opened.write(
                'DLLL {"type": "METADATA", "metric": "eval_auc", "metadata": {"cumulative": true}}\n'
            )
        for final in (0.5, 0.75):
            file.segment("eval").steps(
                [1, 1], samples=[3, 1], mode="eval", loss=[loss, 5.0], auc=[0.1, final]
            )
        file.log("SYSTEM", {"n": 2, "cpu_percent": 50 + rank}).end()
    *over_steps, _, system = (each["data"] for each in figures(Report([tmp_path]).html()))
    assert [data[0]["y"] for data in over_steps] == [[40, 40], [1.5, 1.5], [2.75, 2.75], [0.5, 0.75]]
    assert [(trace["name"], trace["y"]) for trace in system] == [("rank 0", [50]), ("rank 1", [51])]
