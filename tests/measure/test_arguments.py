"""What the profiler accepts, refuses and passes on."""

import argparse
import dataclasses
import sys

import pytest

from tests.support import python, records, step_records
from tf_perfhooks import Profiler, read_log
from tf_perfhooks.backends import Backend, JSONStreamBackend, Verbosity


def train(profiler, steps=3):
    with profiler:
        for _ in profiler.steps(range(steps)):
            profiler.log(loss=1.0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"log_every": 0}, "log_every"),
        ({"warmup_steps": -1}, "warmup_steps"),
        ({"world_size": 0}, "world_size"),
        ({"global_batch_size": 8}, "batch of one rank"),
        ({"warm_up": 8}, "warm_up"),
        ({"unit": "tokens"}, "needs samples="),
        ({"samples": "count:0"}, "function of the batch"),
        ({"parameters": [1]}, "parameters must be a mapping"),
        ({"backends": [JSONStreamBackend]}, "is not a backend"),
        ({"backends": JSONStreamBackend(0, "unused")}, "must be a list"),
        ({"peak_flops": 1e12}, "needs flops_per_sample"),
        ({"out_dir": "gs://bucket/run"}, "must be a local folder"),
    ],
)
def test_a_wrong_argument_fails_at_once_with_its_cause(tmp_path, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Profiler(**{"out_dir": tmp_path, **options})


def test_an_unwritable_folder_fails_at_once(tmp_path):
    (tmp_path / "file").touch()
    for folder in (tmp_path / "file", tmp_path / "file" / "below", "/proc/self"):
        with pytest.raises(OSError, match="can't write to out_dir"):
            Profiler(folder)


def test_a_samples_function_that_fails_does_so_before_the_first_step(tmp_path):
    with pytest.raises(ValueError, match="samples= failed on the first batch"):
        train(Profiler(tmp_path, samples=len))


@dataclasses.dataclass
class Parameters:
    max_tokens: int
    api_key: str


@pytest.mark.parametrize("kind", [dict, argparse.Namespace, Parameters])
def test_parameters_are_logged_without_their_secrets(tmp_path, kind, monkeypatch, capsys):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter1")
    monkeypatch.setattr(sys, "argv", ["train.py", "--wandb-api-key=hunter2", "--hf-token", "hunter3"])
    train(Profiler(tmp_path, warmup_steps=0, parameters=kind(max_tokens=5, api_key="hunter4")))
    assert "hunter" not in (tmp_path / "dllogger.json").read_text() + capsys.readouterr().out
    assert read_log(tmp_path).summary()["parameters"]["max_tokens"] == 5


class Steps(Backend):
    def __init__(self):
        super().__init__()
        self.steps, self.is_closed = [], False

    def log(self, timestamp, elapsedtime, step, data):
        self.steps.append(step)

    def close(self):
        self.is_closed = True


def test_a_list_of_backends_replaces_stdout_and_gets_every_step(tmp_path, capsys):
    profiler = Profiler(tmp_path, warmup_steps=0, backends=[backend := Steps()])
    train(profiler)
    assert [step for step in backend.steps if isinstance(step, tuple)] == [(0, 1), (0, 2), (0, 3), ()]
    assert capsys.readouterr().out == ""
    profiler.close()
    assert backend.is_closed


def test_backends_are_made_and_fed_on_rank_0_only(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOROVOD_RANK", "1")
    train(Profiler(tmp_path, warmup_steps=0, backends=lambda: pytest.fail("called on rank 1")))
    train(Profiler(tmp_path, warmup_steps=0, backends=[backend := Steps()]))
    train(Profiler(tmp_path, warmup_steps=0))
    assert (backend.steps, capsys.readouterr().out) == ([], "")


def test_a_second_json_backend_reads_like_the_log(tmp_path):
    copy = JSONStreamBackend(Verbosity.DEFAULT, tmp_path / "copy.json")
    for _ in range(2):
        train(Profiler(tmp_path / "out", warmup_steps=0, model_name="a", backends=[copy]))
    assert step_records(tmp_path / "copy.json") == step_records(tmp_path / "out")
    summary = read_log(tmp_path / "copy.json").summary()
    assert (summary["runs"], summary["steps"]) == (1, 6)


def test_no_folder_means_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(profiler := Profiler(None, warmup_steps=0, backends=[]))
    assert (list(tmp_path.iterdir()), profiler.summary()["steps"]) == ([], 3)


def test_a_new_run_after_a_cut_line_loses_only_that_line(tmp_path):
    train(Profiler(tmp_path, warmup_steps=0, backends=[]))
    path = tmp_path / "dllogger.json"
    before = len(records(path))
    path.write_bytes(path.read_bytes()[:-20])
    train(Profiler(tmp_path, warmup_steps=0, backends=[]))
    lines = [line for line in path.read_text().splitlines() if '"type": "LOG"' in line]
    assert len(lines) == 2 * before
    assert [read_log(tmp_path, run=run).summary()["steps"] for run in (1, 2)] == [3, 3]


def test_nothing_but_the_hook_and_the_callback_imports_a_framework(tmp_path):
    source = """
        import sys, tf_perfhooks
        assert "numpy" not in sys.modules
        with tf_perfhooks.Profiler(sys.argv[1], warmup_steps=0) as profiler, profiler.step(1):
            pass
        tf_perfhooks.read_log(sys.argv[1]).summary(), tf_perfhooks.CommLogger, tf_perfhooks.nvlog
        print(sorted({"tensorflow", "keras", "horovod", "wandb", "pandas"} & set(sys.modules)))
    """
    assert python(source, tmp_path).stdout.splitlines()[-1] == "[]"
