"""The real client, each time in a process of its own, offline or against a closed port on loopback."""

import os
import pty
import socket
import textwrap

import pytest

from tests.backends.read_back import wandb_environment, wandb_records, wandb_series, wandb_updates
from tests.backends.read_back import wandb_history as history
from tests.support import python

IMPORTS = """
from tf_perfhooks import Profiler
from tf_perfhooks.backends import WandbBackend
from tf_perfhooks.dllogger import Logger
from tf_perfhooks.measure.histograms import histogram
"""
ONE_STEP = 'Logger([WandbBackend()]).log(1, {"loss": 0.5})'


def program(folder, source, *arguments, env=(), **options):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    variables = {**inherited, **wandb_environment(folder), "no_proxy": "*", **dict(env)}
    return python(IMPORTS + textwrap.dedent(source), *arguments, env=variables, cwd=folder, **options)


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield {"WANDB_MODE": "online", "WANDB_BASE_URL": f"http://127.0.0.1:{reserved.getsockname()[1]}"}


def test_a_profiled_run_has_config_steps_and_summary_and_no_secret(tmp_path):
    source = """
        backends = [WandbBackend(project="unet")]
        with Profiler("out", 4, warmup_steps=1, backends=backends, parameters={"lr": 0.1}) as profiler:
            for n in profiler.steps(range(1, 301)):
                profiler.log(loss=n / 4)
            for n in profiler.steps(range(2), mode="eval"):
                profiler.log(loss=n)
        profiler.log_summary(dice=0.75)
    """
    done = program(tmp_path, source, "--wandb-api-key=hunter2", env={"AWS_SECRET_ACCESS_KEY": "hunter3"})
    assert "tf_perfhooks:" not in done.stderr
    assert wandb_series(tmp_path, "loss") == [(n, n / 4) for n in range(1, 301)]
    assert wandb_series(tmp_path, "eval/eval_loss", "eval_step") == [(1, 0), (2, 1)]
    config, summary = wandb_updates(tmp_path, "config"), wandb_updates(tmp_path, "summary")
    assert (config["lr"], "segment_init" in config) == (0.1, False)
    assert (summary["steps"], summary["dice"], summary["loss"]) == (300, 0.75, 37.625)
    assert wandb_records(tmp_path, "run")[0].project == "unet"
    assert {metric.name: metric.step_metric for metric in wandb_records(tmp_path, "metric")}[
        "loss"
    ] == "global_step"
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == []


def test_a_program_that_crashes_at_once_keeps_its_records_and_fails_its_run(tmp_path):
    source = """
        logger = Logger([WandbBackend()])
        logger.log("HISTOGRAM", {"n": 3, "histograms": {"w": histogram([2, 2]), "none": histogram([])}})
        logger.log(3, {"loss": 0.5})
        1 / 0
    """
    assert program(tmp_path, source, check=False).returncode == 1
    bins, step = history(tmp_path)
    assert (bins["histogram/w.values"], bins["global_step"], step["loss"]) == ([2], 3, 0.5)
    assert wandb_records(tmp_path, "exit")[0].exit_code == 1


def test_it_joins_the_users_run_and_leaves_it_open(tmp_path):
    source = """
        import wandb
        logger = Logger([WandbBackend()])
        wandb.init(name="mine").log({"own": 1}, step=100, commit=True)
        logger.log(1, {"loss": 1})
        logger.close()
        wandb.log({"own": 2})
        last = Logger([WandbBackend()])
        for n in range(2, 200):
            last.log(n, {"loss": n})
    """
    assert "tf_perfhooks:" not in program(tmp_path, source).stderr
    assert wandb_series(tmp_path, "loss") == [(n, n) for n in range(1, 200)]
    assert [row["own"] for row in history(tmp_path) if "own" in row] == [1, 2]


def test_the_programs_own_numbered_rows_are_kept_in_a_run_that_it_joins(tmp_path):
    source = """
        import wandb
        run = wandb.init()
        loggers = [Logger([WandbBackend()]) for _ in range(2)]
        for epoch in range(2):
            for n in range(5 * epoch + 1, 5 * epoch + 6):
                loggers[epoch].log(n, {"loss": n})
            loggers[epoch].close()
            wandb.log({"dice": epoch / 2}, step=epoch)
            run.log({"recall": epoch / 4}, epoch, commit=True)
        run.log({"first": 1}, commit=False)
        wandb.log(data={"second": 2})
    """
    assert "will be ignored" not in program(tmp_path, source).stderr
    assert wandb_series(tmp_path, "loss") == [(n, n) for n in range(1, 11)]
    assert wandb_series(tmp_path, "dice") == [(0, 0), (1, 0.5)]
    assert wandb_series(tmp_path, "recall") == [(0, 0), (1, 0.25)]
    assert wandb_series(tmp_path, "second", "first") == [(1, 2)]
    axes = {metric.name: metric.step_metric for metric in wandb_records(tmp_path, "metric")}
    assert (axes["dice"], "second" in axes) == ("global_step", False)


def test_a_server_that_does_not_answer_means_one_warning_and_an_offline_run(tmp_path, closed_port):
    done = program(tmp_path, ONE_STEP, env={**closed_port, "WANDB_API_KEY": "a" * 40})
    assert done.stderr.count("tf_perfhooks:") == 1
    assert "refused" in done.stderr
    assert wandb_series(tmp_path, "loss") == [(1, 0.5)]


def test_without_a_login_it_goes_offline_and_asks_nothing_at_the_terminal(tmp_path, closed_port):
    ours, theirs = pty.openpty()
    source = f"import os; os.dup2(0, 2); {ONE_STEP}"
    program(tmp_path, source, env={**closed_port, "TERM": "xterm"}, stdin=theirs)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"nobody is logged in" in shown
    assert wandb_series(tmp_path, "loss") == [(1, 0.5)]


def test_constructing_starts_no_run_and_checks_the_arguments(tmp_path):
    source = """
        import wandb
        Logger([WandbBackend(settings=wandb.Settings(quiet=True))]).close()
        WandbBackend(projekt="unet")
    """
    assert "unexpected keyword argument 'projekt'" in program(tmp_path, source, check=False).stderr
    assert list(tmp_path.iterdir()) == []
