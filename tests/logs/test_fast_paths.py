"""Lines that are read in bulk give what they give one by one."""

import json
import math
import random
import time
from datetime import datetime

import pytest

from tests.logs.writing import line
from tf_perfhooks import read_log
from tf_perfhooks.logs import text
from tf_perfhooks.logs.formats import captured, stream, stream_blocks
from tf_perfhooks.logs.log import TRAINING

STEPS = 900
ODD_NUMBERS = (math.nan, math.inf, -math.inf, 1e-07, -2.5e22, 0.0)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(text, "CHUNK", 1 << 15)


def contents(path):
    run = read_log(path)
    ranks = [rank.rank for rank in run.ranks]
    records = [
        (each.rank, round(each.time, 5), each.step, sorted(each.data.items()))
        for rank in ranks
        for each in run.records("all", rank)
    ]
    return list(map(repr, [*records, run.names(), run.metadata, run.parameters, run.skipped, run.summary()]))


def assert_read_alike(path, monkeypatch, reader, method):
    """Most lines must really take the fast way."""
    single, original = [], getattr(reader, method)
    monkeypatch.setattr(reader, method, lambda *given: (single.append(1), original(*given))[1])
    fast = contents(path)
    assert len(single) < len(path.read_bytes().splitlines()) / 3
    for module in (captured, stream_blocks):
        monkeypatch.setattr(module, "_FEWEST_LINES", math.inf)
    assert fast == contents(path)


def varied(rng, step):
    data = {"loss": rng.random(), "samples": 32, "dice": rng.choice([rng.random(), None])}
    data |= {f"task{n}": rng.random() for n in sorted(rng.sample(range(12), 3))}
    rare = {
        "flag": True,
        "note": "text",
        "big": 2**60 + 1,
        "list": [1, [2]],
        "loss": math.nan,
        "samples": None,
    }
    return data | {key: value for key, value in rare.items() if step > 300 and rng.random() < 0.02}


def test_steps_whose_keys_vary_keep_every_value_and_null(tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "log"
    logged = [varied(rng, step) for step in range(STEPS)]
    path.write_text("".join(line([0, step], data) for step, data in enumerate(logged)))
    run = read_log(path)
    as_text = [json.dumps(each.data, sort_keys=True) for each in run.records()]
    assert as_text == [json.dumps(data, sort_keys=True) for data in logged]
    assert run.lead.table(TRAINING).keys == list(dict.fromkeys(key for data in logged for key in data))
    assert run.series("dice").tolist() == [data["dice"] for data in logged if data["dice"] is not None]
    assert len(run.lead.blocks[TRAINING]) < STEPS / 10
    assert_read_alike(path, monkeypatch, stream.Reader, "read_line")


def test_varied_records_of_two_runs_at_one_step_are_joined_and_masked(tmp_path):
    rng, path, logged = random.Random(0), tmp_path / "log", {"a": [], "b": []}
    with path.open("w") as file:
        for step in range(STEPS // 3):
            for run_id, rows in logged.items():
                rows.append(data := varied(rng, 0))
                for part in (data, {"api_token": "hunter2hunter2"}):
                    file.write(line([0, step], part, run_id=run_id))
    for number, rows in enumerate(logged.values(), 1):
        found = [each.data for each in read_log(path, run=number).records()]
        assert "hunter2" not in str([data.pop("api_token") for data in found])
        assert found == rows


@pytest.fixture
def summer_time_starts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield 1711846800 - STEPS // 2
    time.tzset()


@pytest.mark.parametrize(
    "tag", ["", "[{}]<stdout>:", "[1,{}]<stdout>:", "[{}] ", "{}: ", "2026-03-01T10:00:0{}.5Z stdout F "]
)
@pytest.mark.parametrize(
    "record",
    [
        "(0, {step}) loss : {loss}  top1 : {step} % lr : None ",
        "Epoch: 2 Iteration: {step}/900  train.loss : {loss} total_ips : 12.5 img/s\r",
        "epoch    1 | iter {step}/900 | loss {loss} | 4154.18 frames/s",
    ],
)
def test_stdout(tmp_path, monkeypatch, summer_time_starts, tag, record):
    rng, path = random.Random(0), tmp_path / "log"
    with path.open("w") as file:
        for step in range(STEPS):
            loss = rng.choice(ODD_NUMBERS) if rng.random() < 0.05 else rng.random()
            date = datetime.fromtimestamp(summer_time_starts + step + rng.choice([0, rng.random()]))
            file.write(f"{tag.format(step % 3)}DLL {date} - {record.format(step=step, loss=loss)}\n")
            file.write(rng.choice(["INFO: saving\n", "DLL 2024-03\n", "\n", *[""] * 40]))
    assert_read_alike(path, monkeypatch, captured.PrintedReader, "read_line")


@pytest.mark.parametrize("tag", ["", "[1,{}]<stdout>:"])
@pytest.mark.parametrize(("version", "quote"), [("0.3.1", '"'), ("0.2.3", "")])
def test_nvlog_lines(tmp_path, monkeypatch, tag, version, quote):
    rng, path = random.Random(0), tmp_path / "log"
    values = [("batch_size", 8), ("seed", 7)]
    for step in range(STEPS // 3):
        values += [("epoch", step // 100)] * (not step % 100)
        loss = rng.choice(ODD_NUMBERS) if rng.random() < 0.05 else rng.random()
        values += [("iteration", step), ("loss", loss), ("images", 32), ("lr", 1.0)]
        values += [("loss", 0.5), ("is_best", "true")] * (not step % 70)
    with path.open("w") as file:
        for index, (key, value) in enumerate([*values, ("accuracy", 0.75), ("bytes", 2**55 + 1)]):
            for rank in range(2 if tag else 1):
                head = f"{tag.format(rank)}:::NVLOGv{version} UNet {1621936399.5 + index} (hook.py:71)"
                file.write(f"{head} {key}: {quote}{value}{quote}\n")
    run = read_log(path)
    assert (run.parameters, run.summary()["summary"]) == (
        dict(values[:2]),
        {"accuracy": 0.75, "bytes": 2**55 + 1},
    )
    assert [each.step for each in run.records()][:3] == [[0, 0], [0, 0], [0, 1]]
    assert_read_alike(path, monkeypatch, captured.PrintedReader, "read_line")
