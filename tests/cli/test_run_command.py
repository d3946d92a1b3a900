"""`perfhooks run` on programs that use no framework, each against what `python` does with it."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT, perfhooks, python, run, step_records
from tf_perfhooks import read_log

NOTHING = "perfhooks: found nothing to profile"
LOOKS_AROUND = """
import multiprocessing, os, pickle, sys

class Thing:
    pass

def child(thing):
    return type(thing).__name__

if __name__ == "__main__":
    print(sys.argv, sys.path, __file__, __package__, sorted(globals()), sys.stdin.read())
    print(type(sys.stdout.buffer), sys.stdout.write_through, sys.flags)
    print(sys.excepthook, sys._getframe().f_back is None)
    print([name for name in ("click", "numpy", "tensorflow", "keras") if name in sys.modules])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(child, [pickle.loads(pickle.dumps(Thing()))]))
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def write(path, source):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file:
        file.write(textwrap.dedent(source))
    return path


def without_our_line(done):
    errors = [line for line in done.stderr.splitlines() if not line.startswith(NOTHING)]
    return done.returncode, done.stdout, errors


@pytest.mark.parametrize(
    ("flags", "program"),
    [([], ["code/train.py"]), (["-u", "-O"], ["-m", "code_.train"])],
    ids=["script", "module"],
)
def test_the_program_sees_what_it_does_under_python(flags, program):
    write("code/train.py", LOOKS_AROUND)
    write("code_/train.py", LOOKS_AROUND)
    words = [*program, "--out", "x", "-h", "--", "-m", "a b", ""]
    plain = run(sys.executable, *flags, *words, input="typed")
    ours = run(
        sys.executable, *flags, "-m", "tf_perfhooks", "run", "--warmup-steps", 3, *words, input="typed"
    )
    assert "Thing" in plain.stdout
    assert ours.stdout == plain.stdout
    assert ours.stderr.startswith(NOTHING)
    assert ours.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(7)", 7),
        ("sys.exit('text')", 1),
        ("{}['key']", 1),
        ("def broken(:", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("os.kill(os.getpid(), 15); time.sleep(60)", -signal.SIGTERM),
        ("out, into = os.pipe(); os.close(out); os.dup2(into, 1); print('lost', flush=True)", None),
    ],
)
def test_it_ends_as_it_does_under_python(ending, status):
    script = write("train.py", f"import os, sys, time\n{ending}\n")
    plain = run(sys.executable, script, check=False)
    assert plain.returncode == (status or plain.returncode) != 0
    assert without_our_line(perfhooks("run", script)) == without_our_line(plain)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "missing.py: no such script"),
        (["env", "python", "train.py"], "where `python` was"),
        (["-m", "missing.train"], "missing.train: no such module"),
        (["--warmup-steps", "-1", "train.py"], "warmup_steps must be at least 0"),
        (["--hang-after", "0", "train.py"], "hang_after must be a number above 0"),
        (["--warmup", "3", "train.py"], "--warmup"),
        (["--out", "train.py", "train.py"], "it is a file"),
        (["--out", "gs://bucket", "train.py"], "local folder"),
    ],
)
def test_a_wrong_argument_gets_one_line_before_the_program_starts(words, message):
    write("train.py", "print('started')")
    done = perfhooks("run", *words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert os.listdir() == ["train.py"]


def test_a_log_that_cannot_be_written_is_refused_before_the_program_starts():
    os.makedirs("out/dllogger.json")
    done = perfhooks("run", "--out", "out", write("train.py", "print('started')"))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "can't write the log" in done.stderr


def test_a_death_before_training_is_logged():
    perfhooks("run", "--out", "out", write("train.py", "open('data.npy')"))
    summary = read_log("out").summary()
    assert summary["status"] == "failed"
    assert "data.npy" in summary["incident"]["message"]


def test_the_users_sitecustomize_still_runs(monkeypatch, tmp_path):
    write("site/sitecustomize.py", "answer = 42")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{tmp_path / 'site'}")
    script = write("train.py", "import sys; print(sys.modules['sitecustomize'].answer)")
    assert perfhooks("run", script).stdout == "42\n"


def test_another_python_that_the_program_starts_is_left_alone():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    script = write(
        "train.py",
        """
        import subprocess
        subprocess.run(["other/bin/python", "-c", "import sys; print('tf_perfhooks' in sys.modules)"])
        """,
    )
    assert without_our_line(perfhooks("run", script)) == (0, "False\n", [])


def test_a_profiler_of_the_programs_own_is_left_alone():
    script = write(
        "train.py",
        """
        from tf_perfhooks import Profiler
        with Profiler("mine", 4, warmup_steps=0, backends=[]) as profiler:
            for _ in profiler.steps(range(3)):
                pass
        """,
    )
    done = perfhooks("run", "--out", "out", script)
    assert done.stderr == "perfhooks: the program has a profiler of its own, which was left alone.\n"
    assert (len(step_records("mine")), os.listdir("out")) == (3, [])


USES_DLLOGGER = """
import dllogger.logger
from dllogger import StdOutBackend, Verbosity
from dllogger.logger import Logger
import tf_perfhooks

assert dllogger is tf_perfhooks.dllogger and Logger is dllogger.Logger
dllogger.init([StdOutBackend(Verbosity.DEFAULT)])
dllogger.log((1,), {"loss": 0.5})
"""
USES_DLLOGGER_OF_2019 = """
import dllogger.logger as dllg
from dllogger import tags
from dllogger.autologging import log_hardware
from dllogger.logger import LOGGER

LOGGER.set_backends([dllg.StdOutBackend(log_file=None, logging_scope=dllg.Scope.TRAIN_ITER)])
LOGGER.log(tags.RUN_INIT)
"""


@pytest.mark.parametrize(
    ("source", "flags", "package", "printed"),
    [
        (USES_DLLOGGER, [], "dllogger", "(1,) loss : 0.5"),
        (USES_DLLOGGER_OF_2019, ["--dllogger-2019"], "nvlog", "run_init"),
    ],
    ids=["1.x", "2019"],
)
def test_import_dllogger_gives_ours(source, flags, package, printed):
    assert printed in perfhooks("run", *flags, write("train.py", source), check=True).stdout
    assert printed in python(f"import tf_perfhooks; tf_perfhooks.{package}.install()\n{source}").stdout


def test_nvidias_dllogger_comes_first():
    write("dllogger/__init__.py", "maker = 'NVIDIA'")
    script = write("train.py", "import dllogger; print(dllogger.maker)")
    assert perfhooks("run", script).stdout == "NVIDIA\n"


def test_an_old_tensorflow_gets_one_message_and_the_program_goes_on():
    write("tensorflow/__init__.py", "__version__ = '2.7.4'")
    done = perfhooks("run", write("train.py", "import tensorflow; print('trained')"))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "trained\n", 1)
    assert "needs TensorFlow 2.8 or later, and this is TensorFlow 2.7.4" in done.stderr


def test_a_fault_in_attaching_costs_one_warning():
    write("tensorflow/__init__.py", "__version__ = '9.0.0'")
    write("keras/__init__.py", "")
    done = perfhooks("run", write("train.py", "import tensorflow, keras; print('trained')"))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "trained\n", 1)
    assert "attaching failed" in done.stderr
