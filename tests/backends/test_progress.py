import math
import re
import shlex

import numpy as np
import pytest

from tests.support import Clock
from tf_perfhooks import Profiler, read_log
from tf_perfhooks.backends import ProgressBackend, progress
from tf_perfhooks.backends.fanout import Fanout
from tf_perfhooks.records import Step
from tf_perfhooks.records.bookkeeping import RunHeader, SegmentInit


def run(capsys, times, folder=None, **options):
    clock = Clock()
    with Profiler(folder, log_every=2, warmup_steps=2, clock=clock, world_size=2, **options) as profiler:
        for index, _ in enumerate(profiler.steps([np.zeros(10)] * len(times))):
            clock.advance(times[index])
            profiler.log(loss=8 / (index + 1))
    return capsys.readouterr().out.splitlines()


def test_a_line_has_the_loss_the_rate_since_the_last_line_and_the_time_left(capsys):
    lines = [" ".join(line.partition(" - ")[2].split()) for line in run(capsys, [9, 9, 1, 3, 1, 1])]
    assert lines[1:4] == [
        "(0, 2) loss : 4.0000 warmup : True progress : 33 %",
        "(0, 4) loss : 2.0000 images_per_second : 10.00 images/s progress : 66 % time_left : 0:00:04",
        "(0, 6) loss : 1.3333 images_per_second : 20.00 images/s progress : 100 % time_left : 0:00:00",
    ]
    assert lines[4].startswith("() average_images_per_second : 13.33 images/s")
    assert len(lines) == 5


@pytest.mark.parametrize("folder", ["out", "my run's $HOME", "-x", "../beside"])
@pytest.mark.parametrize("is_default", [True, False])
def test_a_run_ends_with_its_throughput_and_a_command(capsys, tmp_path, monkeypatch, folder, is_default):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    lines = run(capsys, [9, 9, 1, 3], folder, backends=None if is_default else [ProgressBackend()])
    words, _, command = lines[-1].partition(": ")
    assert words == "10.00 images/s. For details, run"
    expected = {"-x": "./-x", "../beside": str(tmp_path / "beside")}.get(folder, folder)
    assert shlex.split(command) == ["perfhooks", "summary", expected]


@pytest.mark.filterwarnings("ignore:.*none was measured")
def test_what_was_not_measured_is_not_printed(capsys, tmp_path):
    lines = run(capsys, [9, 9], tmp_path)
    assert "None" not in "".join(lines) and " steps : " in lines[-2]
    assert lines[-1] == f"For details, run: perfhooks summary {tmp_path}"


def test_beside_a_bar_the_summary_has_the_throughput_and_the_users_results(capsys):
    logger = Fanout([ProgressBackend(1)])
    logger.metadata("loss", {})
    summary = {"average_images_per_second": 9.0, "step_time_p50": 0.1, "steps": 5, "loss": 0.5}
    summary |= {"steal_percent_mean": 1.0, "steal_percent_peak": 2.0, "dice_mean": 0.75}
    logger.log(*SegmentInit(progress_bar=True).to_record())
    logger.log(*SegmentInit(mode="eval").to_record())  # a callback's own evaluation, in the middle of the bar
    logger.log(*Step("eval", 0, 1, 1, {"loss": 1.0}, 4, 2.0).to_record("images", 1))
    logger.log((), summary)
    words = capsys.readouterr().out.split()[4:]
    assert words == ["()", "average_images_per_second", ":", "9.0000", "dice_mean", ":", "0.7500"]


def test_without_log_every_only_the_last_line_is_printed(capsys, tmp_path):
    lines = run(capsys, [9, 9, 1, 3], tmp_path, backends=[ProgressBackend(None)])
    assert lines == [f"10.00 images/s. For details, run: perfhooks summary {tmp_path}"]


@pytest.mark.parametrize("columns", [60, 80, 97])
def test_a_terminal_wraps_between_metrics_and_the_lines_still_read_back(
    capsys, monkeypatch, tmp_path, columns
):
    monkeypatch.setattr(progress._Printer, "columns", lambda self: columns)
    lines = run(capsys, [9, 9, 1, 3, 1, 1])[1:]
    found = [pair for line in lines for pair in re.finditer(r"\w+ : +\S+( images/s)?", line)]
    assert len(found) == 13 and all(pair.start() // columns == (pair.end() - 1) // columns for pair in found)
    assert re.findall(r"(\w+) : ", lines[-1]) == ["average_images_per_second", "loss"]
    (tmp_path / "stdout.txt").write_text("\n".join(lines) + "\n")
    captured = read_log(tmp_path / "stdout.txt")
    assert (list(captured.series("images_per_second")), captured.series("loss")[0]) == ([10, 20], 4)


def test_a_loss_that_was_not_finite_is_said_in_words(capsys):
    with Profiler(None, 1, warmup_steps=0) as profiler:
        for loss in profiler.steps([1.0, math.nan, math.inf]):
            profiler.log(loss=loss)
    assert capsys.readouterr().out.endswith("\nloss was NaN or infinite, first at step 2.\n")


def test_columns_line_up(capsys):
    lines = [line for line in run(capsys, [0.19, 0.21] * 3 + [0.19] * 100) if "time_left" in line]
    assert len({(line.index("images_per_second"), line.index("time_left")) for line in lines}) == 1


def test_captured_lines_read_back(capsys, tmp_path):
    (tmp_path / "stdout.txt").write_text("\n".join(run(capsys, [9, 9, 1, 3, 1, 1])) + "\n")
    assert list(read_log(tmp_path / "stdout.txt").series("images_per_second")) == [10, 20]


@pytest.mark.parametrize(("rate", "text"), [(0.001, "0.001"), (3e-5, "3e-05"), (0.00031622776, "0.0003162")])
def test_a_learning_rate_is_readable_and_weights_are_no_columns(capsys, rate, text):
    logger = Fanout([ProgressBackend(1)])
    logger.log(*SegmentInit().to_record())
    step = Step(
        "train", 0, 1, None, {"learning_rate": rate}, 4, 2.0, weights={"loss": 3}, rounded={"loss": 1}
    )
    logger.log(*step.to_record("images", 1))
    words = capsys.readouterr().out.partition(")")[2].split()
    assert words == ["learning_rate", ":", text, "images_per_second", ":", "2.0000"]


@pytest.mark.parametrize(("usable", "text"), [([2], "1 x B"), (None, "host has 3 x A"), ([], "")])
def test_the_first_line_names_the_ranks_own_gpus(capsys, usable, text):
    hardware = {"cpu_info": {}, "gpu_info": {"name": ["A", "A", "B"], "usable": usable}}
    logger = Fanout([ProgressBackend()])
    logger.log(*RunHeader("id", 0, 1, None, hardware, [], {}, {}).to_record())
    logger.log(*SegmentInit().to_record())
    assert capsys.readouterr().out.partition("gpu :")[2].strip() == text
