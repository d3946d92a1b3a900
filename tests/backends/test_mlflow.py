"""The real client, against a store in a folder or a server on loopback that fails."""

import copy
import math
import os
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import numpy as np
import pytest

from tests.support import ROOT, python
from tf_perfhooks import Profiler, ProfilerWarning
from tf_perfhooks.backends import MLflowBackend, mlflow_run
from tf_perfhooks.dllogger import Logger

pytestmark = [
    pytest.mark.skipif(not find_spec("mlflow"), reason="it needs the mlflow extra"),
    pytest.mark.filterwarnings("error::tf_perfhooks.ProfilerWarning"),
]


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    environment = {name: value for name, value in os.environ.items() if "MLFLOW_" not in name}
    environment |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true", "no_proxy": "*"}
    monkeypatch.setattr(os, "environ", environment | {"MLFLOW_TRACKING_URI": (tmp_path / "store").as_uri()})
    monkeypatch.chdir(tmp_path)
    import mlflow

    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    return mlflow


def runs(mlflow):
    client = mlflow.MlflowClient()
    return client.search_runs([each.experiment_id for each in client.search_experiments()])


def series(mlflow, run, key):
    return [
        (each.step, each.value) for each in mlflow.MlflowClient().get_metric_history(run.info.run_id, key)
    ]


def logged(*records, **options):
    logger = Logger([backend := MLflowBackend(**options)])
    for record in records:
        logger.log(*record)
    backend.close()


def test_a_profiled_run_has_parameters_steps_and_summary_and_no_secret(mlflow, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py", "--hf-token=hunter2"])
    backend = MLflowBackend(experiment="unet", run_name="first", tags={"team": "a", "password": "hunter3"})
    options = {"backends": [copy.deepcopy(backend)], "parameters": {"lr": 0.1, "api_key": "hunter4"}}
    with Profiler(None, 4, warmup_steps=1, **options) as profiler:
        for n in profiler.steps(range(1, 201)):
            profiler.log(loss=n / 4)
        for n in profiler.steps(range(2), mode="eval"):
            profiler.log(loss=n)
    profiler.close()
    profiler.log_summary(dice=0.75, best="ckpt-3")
    (run,) = runs(mlflow)
    assert series(mlflow, run, "loss") == [(n, n / 4) for n in range(1, 201)]
    assert series(mlflow, run, "eval/eval_loss") == [(1, 0), (2, 1)]
    assert (run.data.params["lr"], run.data.params["perfhooks.world_size"]) == ("0.1", "1")
    assert (run.data.metrics["summary/steps"], run.data.metrics["summary/dice"]) == (200, 0.75)
    assert (run.data.tags["summary.best"], run.data.tags["team"]) == ("ckpt-3", "a")
    assert (run.info.status, run.info.run_name) == ("FINISHED", "first")
    assert mlflow.get_experiment(run.info.experiment_id).name == "unet"
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()] == []


def test_the_manuals_program_writes_to_the_default_database(mlflow, tmp_path):
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/mlflow.db"
    exec((ROOT / "docs/backends.md").read_text().partition("```py\n")[2].partition("```")[0], {})
    (run,) = runs(mlflow)
    assert (series(mlflow, run, "loss"), run.data.params["lr"]) == ([(n, 1 / n) for n in range(1, 31)], "0.1")


def test_it_joins_each_active_run_and_leaves_it_to_the_program(mlflow):
    logger = Logger([backend := MLflowBackend()])
    for trial in (1, 2):
        with mlflow.start_run() as active:
            mlflow.log_params({"lr": 0.5, "batch": 8})
            logger.log("PARAMETER", {"lr": trial, "batch": 8, "shape": (1, 2), "token": "hunter2"})
            logger.log(1, {"loss": trial})
            backend.close()
            mlflow.log_params({"shape": (1, 2), "token": "the program's own"})
            run = mlflow.get_run(active.info.run_id)
        assert (run.info.status, run.data.metrics) == ("RUNNING", {"loss": trial})
        params = run.data.params
        assert (params["lr"], params["lr_2"], params["perfhooks.shape"]) == ("0.5", str(trial), "[1, 2]")
        assert "batch_2" not in params
    assert len(runs(mlflow)) == 2


def test_each_run_that_one_profiler_joins_gets_its_parameters(mlflow):
    parameters = {"lr": 0.5, "decay": np.float32(0.1)}
    profiler = Profiler(None, 1, warmup_steps=0, parameters=parameters, backends=[backend := MLflowBackend()])
    for _ in range(2):
        with mlflow.start_run():
            list(profiler.steps(range(2)))
            backend.flush()
            assert mlflow.get_run(mlflow.active_run().info.run_id).data.params["lr"] == "0.5"
            mlflow.log_params(parameters)
    profiler.close()
    assert [run.data.params["decay"] for run in runs(mlflow)] == ["0.1", "0.1"]


def test_a_run_that_did_not_end_cleanly_has_failed(mlflow):
    profiler = Profiler(None, 1, warmup_steps=0, backends=[MLflowBackend()])
    with suppress(SystemExit), profiler:
        for n in profiler.steps(range(5)):
            if n == 2:
                raise SystemExit(3)
    profiler.close()
    assert [run.info.status for run in runs(mlflow)] == ["FAILED"]


def test_it_follows_the_programs_experiment_and_the_launchers_run(mlflow):
    experiment = mlflow.set_experiment("chosen")
    logged((1, {"loss": 1}))
    os.environ["MLFLOW_RUN_ID"] = runs(mlflow)[0].info.run_id
    logged((2, {"loss": 2}))
    (run,) = runs(mlflow)
    assert (run.info.experiment_id, series(mlflow, run, "loss")) == (
        experiment.experiment_id,
        [(1, 1), (2, 2)],
    )


def test_keys_values_and_batches_stay_within_the_limits(mlflow):
    names = ["a@b", "a#b", "", ".", "..", "../up", "/root", "a//b", "end/", "loss", "loss/box", "x/y", "x"]
    names += ["k" * 300, "k" * 301, "é" * 300, "/" * 300, "line\n", "\ud800", "..a", "a/./b"]
    parameters = {name: index for index, name in enumerate(names)} | {f"p{n}": n for n in range(150)}
    logged(
        ("PARAMETER", parameters | {"long": "x" * 7000, "odd": "\ud800\0", "nested": {"depth": 3}}),
        (1.0, {name: index for index, name in enumerate(names)}),
        (2**70, {"nan": math.nan, "inf": -math.inf, "huge": 10**400, "none": None, "text": "a"}),
        (3, {f"m{n}": n for n in range(1100)}),
    )
    (run,) = runs(mlflow)
    metrics, params = run.data.metrics, run.data.params
    assert len(metrics) == len(names) + 2 + 1100 and len(params) == len(parameters) + 3
    assert [metrics[key] for key in ("a_b", "a_b_2", "loss", "loss.box", "x/y", "x_2")] == [
        0,
        1,
        9,
        10,
        11,
        12,
    ]
    assert math.isnan(metrics["nan"]) and series(mlflow, run, "inf") == [(2**63 - 1, -math.inf)]
    assert (params["long"], params["odd"], params["nested.depth"]) == ("x" * 6000, "\\ud800\\x00", "3")


def test_what_waited_during_a_failure_is_sent_afterwards(mlflow, tmp_path, monkeypatch):
    monkeypatch.setattr(mlflow_run, "_RETRY", 1e-9)
    (tmp_path / "store").write_text("a file is in the way")
    logger = Logger([backend := MLflowBackend()])
    with pytest.warns(ProfilerWarning, match="MLflowWriter failed") as caught:
        for n in range(3):
            logger.log(n, {"loss": n})
        logger.flush()
    (tmp_path / "store").unlink()
    backend.close()
    assert (len(caught), series(mlflow, *runs(mlflow), "loss")) == (1, [(0, 0), (1, 1), (2, 2)])


def test_a_server_that_hangs_and_then_fails_holds_no_step_up_and_costs_one_warning(mlflow):
    trained = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            trained.wait(60)
            self.send_error(403)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server, pytest.warns(ProfilerWarning) as caught:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        backend = MLflowBackend(tracking_uri=f"http://me:hunter2@127.0.0.1:{server.server_port}")
        backend._outbox.patience, logger, start = 0.1, Logger([backend]), time.monotonic()
        for n in range(2000):
            logger.log(n, {"loss": n})
        logger.flush()
        assert time.monotonic() - start < 30
        trained.set()
        backend._outbox.patience = 60
        backend.close()
        server.shutdown()
    (warning,) = [str(each.message) for each in caught if each.category is ProfilerWarning]
    assert "has not answered" in warning and "hunter2" not in warning


def test_a_program_that_crashes_at_once_keeps_its_records_and_fails_its_run(mlflow):
    source = """
        from tf_perfhooks.backends import MLflowBackend
        from tf_perfhooks.dllogger import Logger

        Logger([MLflowBackend()]).log(1, {"loss": 0.5})
        raise RuntimeError
    """
    assert "tf_perfhooks:" not in python(source, env=os.environ, check=False).stderr
    (run,) = runs(mlflow)
    assert (run.info.status, run.data.metrics) == ("FAILED", {"loss": 0.5})
