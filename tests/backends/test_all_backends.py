"""Promises that every backend keeps."""

import sys

import pytest

from tests.backends.read_back import csv_series, tensorboard_series
from tests.backends.recording import Recording
from tests.support import column, python
from tf_perfhooks import Profiler, backends
from tf_perfhooks.dllogger import Logger

WITH_PATH = [backends.CSVBackend, backends.TensorBoardBackend, backends.LoggingBackend]


@pytest.mark.parametrize("make", [*WITH_PATH, lambda path: backends.JSONStreamBackend(1, path)])
def test_no_file_is_touched_before_the_first_record(tmp_path, make):
    logger = Logger([make(tmp_path / "new" / "out")])
    logger.close()
    assert list(tmp_path.iterdir()) == []
    logger.log(1, {"loss": 1})
    assert (tmp_path / "new" / "out").exists()


@pytest.mark.parametrize("make", WITH_PATH)
def test_a_url_or_a_verbosity_in_place_of_the_path_is_refused(make):
    with pytest.raises(ValueError, match="local folder"):
        make("gs://bucket/out")
    with pytest.raises(TypeError, match="must be"):
        make(1, "out")


@pytest.mark.parametrize(
    ("module", "make", "extra"),
    [
        ("mlflow", backends.MLflowBackend, "mlflow"),
        ("wandb", backends.WandbBackend, "wandb"),
        ("google_crc32c", lambda: backends.TensorBoardBackend("out"), "tensorboard"),
    ],
)
def test_a_missing_extra_fails_at_construction_with_the_install_command(monkeypatch, module, make, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install .*\[{extra}\]"):
        make()


def test_nothing_imports_a_client_or_a_framework_that_it_does_not_need(tmp_path):
    script = """
        import sys
        from tf_perfhooks import Profiler, nvlog, run_folder
        from tf_perfhooks.backends import *
        from tf_perfhooks.dllogger import Logger

        print(sorted({"wandb", "tensorboard", "tensorflow"} & set(sys.modules)))
        Logger([TensorBoardBackend(sys.argv[1])]).log(1, {"loss": 1})
        print(sorted({"wandb", "tensorboard", "tensorflow"} & set(sys.modules)))
    """
    assert python(script, tmp_path).stdout.splitlines() == ["[]", "['tensorboard']"]


def test_under_the_profiler_each_holds_the_same_losses_once_and_no_secret(tmp_path, recwarn):
    own = Recording()
    given = [make(tmp_path / make.__name__) for make in WITH_PATH]
    with Profiler(
        tmp_path, 4, warmup_steps=1, backends=[*given, own], parameters={"password": "hunter2"}
    ) as run:
        for epoch in range(2):
            for n in run.steps(range(3 * epoch + 1, 3 * epoch + 4), epoch=epoch):
                run.log(loss=n / 2)
            for _ in run.steps(range(2), mode="eval"):
                run.log(loss=9)
    assert [str(warning.message) for warning in recwarn] == []
    losses = [(n, n / 2) for n in range(1, 7)]
    assert list(enumerate(column(tmp_path, "loss"), 1)) == losses
    assert csv_series(tmp_path / "CSVBackend", "loss") == losses
    assert csv_series(tmp_path / "CSVBackend", "eval_loss", "validation.csv") == [(3, 9)] * 2 + [(6, 9)] * 2
    assert tensorboard_series(tmp_path / "TensorBoardBackend", "loss") == losses
    assert tensorboard_series(tmp_path / "TensorBoardBackend", "epoch/loss") == [(0, 1), (1, 2.5)]
    assert (own.steps[-1], own.data[-1]["steps"]) == ((), 6)
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"password" in written
    assert b"hunter2" not in written + repr(own.data).encode()
