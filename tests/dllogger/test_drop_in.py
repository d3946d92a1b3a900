import json
import re
from datetime import datetime

import pytest

from tests.backends.recording import Recording
from tests.support import python, records
from tf_perfhooks import backends, dllogger

CALLS = [
    ["log", "PARAMETER", {"net": "ünet", "sizes": [1, 2], "seed": None}, 0],
    ["metadata", "loss", {"unit": "nat", "format": ":.2f"}],
    ["log", [1, 2], {"loss": 0.126, "lr": 1e-07, "gap": None}, 0],
    ["log", [1, 3], {"loss": float("-inf")}, 1],
    ["log", [1, 3, 4], {}, 0],
    ["log", [], {"loss": None}, 0],
]


def replay(calls, path, logger_from=dllogger, backends_from=dllogger):
    stream = backends_from.JSONStreamBackend(1, str(path))
    logger = logger_from.Logger([backends_from.StdOutBackend(0), stream])
    for method, first, *rest in calls:
        getattr(logger, method)(tuple(first) if isinstance(first, list) else first, *rest)
    logger.flush()
    return timeless_stream(path.read_text())


def timeless_stdout(text):
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{6})?", "TIME", text)


def timeless_stream(text):
    """Leaves every byte but those of the times, and spells each float one way."""
    text = re.sub(r'"(timestamp|elapsedtime|datetime)": "[-+:. e\d]+"', r'"\1": "TIME"', text)
    return re.sub(r"\d+\.\d+(e-?\d+)?|\d+e-?\d+", lambda number: repr(float(number[0])), text)


def test_the_golden_calls_give_the_golden_files(shared, tmp_path, capsys):
    golden = shared / "golden"
    calls = json.loads((golden / "dllogger_calls.json").read_text(encoding="utf-8"))
    assert replay(calls, tmp_path / "log") == timeless_stream((golden / "dllogger_stream.json").read_text())
    expected = (golden / "dllogger_stdout.txt").read_text(encoding="utf-8")
    assert timeless_stdout(capsys.readouterr().out) == timeless_stdout(expected)


def test_stdout_and_the_stream_have_dlloggers_shape(tmp_path, capsys):
    lines = replay(CALLS, tmp_path / "log").splitlines()
    log = 'DLLL {"timestamp": "TIME", "datetime": "TIME", "elapsedtime": "TIME", "type": "LOG", "step": '
    assert lines == [
        log + '"PARAMETER", "data": {"net": "\\u00fcnet", "sizes": [1, 2], "seed": null}}',
        'DLLL {"timestamp": "TIME", "elapsedtime": "TIME", "datetime": "TIME", "type": "METADATA", '
        '"metric": "loss", "metadata": {"unit": "nat", "format": ":.2f"}}',
        log + '[1, 2], "data": {"loss": 0.126, "lr": 1e-07, "gap": null}}',
        log + '[1, 3], "data": {"loss": -Infinity}}',
        log + '[1, 3, 4], "data": {}}',
        log + '[], "data": {"loss": null}}',
    ]
    assert timeless_stdout(capsys.readouterr().out).splitlines() == [
        "DLL TIME - PARAMETER net : ünet  sizes : [1, 2]  seed : None ",
        "DLL TIME - (1, 2) loss : 0.13 nat lr : 1e-07  gap : None ",
        "DLL TIME - (1, 3, 4) ",
        "DLL TIME - () loss : None nat",
    ]


@pytest.fixture
def nvidia():
    return pytest.importorskip("dllogger", reason="NVIDIA's DLLogger is not installed")


def test_loggers_and_backends_mix_with_nvidias_in_both_directions(nvidia, tmp_path, capsys):
    results = []
    for index, pair in enumerate([(nvidia, nvidia), (nvidia, dllogger), (dllogger, nvidia)]):
        results.append(
            (replay(CALLS, tmp_path / str(index), *pair), timeless_stdout(capsys.readouterr().out))
        )
    assert results[0] == results[1] == results[2]


def test_wrappers_fit_nvidias_logger_and_its_backends(nvidia, tmp_path):
    theirs = nvidia.JSONStreamBackend(1, str(tmp_path / "log"))
    logger = nvidia.Logger([backends.Background(backends.EveryNth(theirs, 2))])
    for step in range(1, 5):
        logger.log(step, {})
    logger.flush()
    assert [record["step"] for record in records(tmp_path / "log")] == [2, 4]


def test_records_reach_a_backend_before_its_own_exit_function_closes_it(tmp_path):
    script = """
        import atexit, sys, time
        from tests.backends.recording import Recording
        from tf_perfhooks.backends import Background
        from tf_perfhooks.dllogger import Logger

        file = open(sys.argv[1], "w")
        atexit.register(file.close)
        slow = Recording(before_log=lambda step: (time.sleep(0.1), file.write(step)))
        Logger([Background(slow)]).log("last", {})
    """
    python(script, tmp_path / "log")
    assert (tmp_path / "log").read_text() == "last"


def test_verbosity_filters_records_but_not_metadata():
    off, default, verbose = given = [Recording(level) for level in (-1, 0, 1)]
    logger = dllogger.Logger(given)
    logger.metadata("loss", {})
    logger.log(1, {})
    logger.log(2, {}, dllogger.Verbosity.DEFAULT)
    assert (off.steps, default.steps, verbose.steps, off.calls) == ([], [2], [1, 2], ["loss"])
    assert logger.backends is given


def test_the_global_logger_is_initialised_once():
    done = python("""
        import pytest
        from tf_perfhooks import dllogger
        from tf_perfhooks.dllogger.logger import StdOutBackend

        with pytest.raises(dllogger.DLLoggerNotInitialized):
            dllogger.log(1, {})
        dllogger.init([StdOutBackend(0, prefix_format=lambda time: "> ", step_format=hex)])
        with pytest.raises(dllogger.DLLLoggerAlreadyInitialized):
            dllogger.init([])
        dllogger.metadata("loss", {"unit": "nat", "format": ":bad"})
        print("first")
        dllogger.log(step=255, data={"loss": 1.5})
        dllogger.flush()
    """)
    assert done.stdout == "first\n> 0xff loss : 1.5 nat\n"


def test_secrets_in_parameters_reach_no_backend_and_other_values_are_untouched():
    shape = (2, 3)
    dllogger.Logger([backend := Recording()]).log(
        "PARAMETER", {"hf_token": "a", "max_tokens": 5, "shape": shape}
    )
    assert backend.data == [{"hf_token": "***", "max_tokens": 5, "shape": shape}]


def test_a_subclass_may_write_lines_of_its_own(tmp_path):
    backend = dllogger.JSONStreamBackend(1, tmp_path / "log")
    backend.log(datetime.now(), 0, 1, {})
    with backend.file as file:
        file.write("mine\n")
    assert (tmp_path / "log").read_text().splitlines()[1:] == ["mine"]
