"""A reader that keeps only a log's recent records."""

import gzip

import numpy as np
import pytest

from tests.logs.writing import NamedFile, RankFile, line
from tf_perfhooks.analysis.figures.job import Job
from tf_perfhooks.logs import recent
from tf_perfhooks.logs.formats import FileParser
from tf_perfhooks.logs.log import TRAINING
from tf_perfhooks.logs.reading import LogReader

KEPT = 64


@pytest.fixture(autouse=True)
def small_window(monkeypatch):
    monkeypatch.setattr(recent.Window, "for_one_of", lambda files: recent.Window(KEPT, 1 << 28))


def numbers(run):
    return run.lead.table(TRAINING).step[:, 1].tolist()


@pytest.mark.parametrize("kind", [RankFile, NamedFile])
def test_what_is_kept_does_not_grow_with_steps_segments_or_launches(tmp_path, kind):
    reader, sizes = LogReader(tmp_path, recent=True), []
    for launch in range(8):
        file = kind(tmp_path, run_id=f"r{launch}")
        for _ in range(5):
            file.train([0.1] * 50, warmup=1).segment("eval").steps([0.1] * 9, mode="eval").end()
            (run,) = reader.read()
        records = run.lead.contents.ranks[0]
        rows = sum(len(block.position) for *_, block in records.blocks())
        sizes.append((rows, len(records.parameter_records), len(records.set_aside)))
    assert len(set(sizes[2:])) == 1
    assert run.lead.run_id == "r7" and run.lead.complete
    assert numbers(run) == [*range(1, 17), *range(151, 167), *range(251 - KEPT, 251)]


def test_ranks_stay_aligned_although_one_counts_from_1_and_lags(tmp_path):
    reader, files = (
        LogReader(tmp_path, recent=True),
        [NamedFile(tmp_path, rank, 2, token="t") for rank in (0, 1)],
    )
    files[0].n = 1000
    for file, steps in zip(files, (300, 297)):
        file.train([0.1] * steps, loss=np.arange(steps) * 1.0)
    (run,) = reader.read()
    job = Job(run)
    for rank in (0, 1):
        assert np.nanmax(abs(job.column(rank, "loss") - (job.numbers - 1001))) == 0


@pytest.mark.parametrize("token", ["t", None])
@pytest.mark.parametrize("skew", [0, 300])
@pytest.mark.parametrize("ahead", [0, 1])
def test_ranks_that_keep_different_segments_are_paired_rightly(tmp_path, token, skew, ahead):
    reader, times = LogReader(tmp_path, recent=True), np.random.default_rng(0).uniform(0.1, 0.2, 30)
    files = [NamedFile(tmp_path, rank, 2, token=token, time=1000.0 + rank * skew) for rank in (0, 1)]
    for segment in range(1, 7):
        for file in (files[ahead], files[1 - ahead]):
            file.train(times, loss=float(segment))
            if segment > 1:
                (run,) = reader.read()
                job = Job(run)
                assert job.numbers[-1] == 30 * segment
                assert np.nanmax(abs(job.column(0, "loss") - job.column(1, "loss"))) == 0


def test_a_run_that_another_interrupts_comes_back_whole(tmp_path):
    reader, training = LogReader(tmp_path, recent=True), NamedFile(tmp_path).train([0.1] * 5)
    NamedFile(tmp_path, run_id="b").segment("eval").steps([0.1], mode="eval").end()
    assert [run.lead.run_id for run in reader.read()] == ["b"]
    training.steps([0.1])
    assert numbers(reader.read()[0]) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("before", [0, 3000])
@pytest.mark.parametrize("last_segment", [10, 700, 6000])
def test_the_middle_of_a_large_file_is_not_parsed(tmp_path, monkeypatch, before, last_segment):
    if before:
        NamedFile(tmp_path, run_id="old").train([0.1] * before)
    file = NamedFile(tmp_path, model_name="unet").train([0.1] * 6000)
    file.segment(total_steps=9000).steps([0.1] * last_segment)
    fed, feed = [], FileParser.feed
    monkeypatch.setattr(FileParser, "feed", lambda self, data: (fed.append(len(data)), feed(self, data)))
    reader = LogReader(tmp_path, recent=True)
    (run,) = reader.read()
    assert sum(fed) < 220_000 < file.path.stat().st_size / 3
    segment = run.lead.segments[-1]
    assert (run.lead.run_header.model_name, segment.init.total_steps, segment.first_step) == (
        "unet",
        9000,
        6001,
    )
    assert numbers(run)[-KEPT:] == list(range(file.n - KEPT + 1, file.n + 1)) and not run.skipped

    fed.clear()
    with file.path.open("a") as opened:
        opened.write(text := line([0, file.n + 1], {"samples": 1, "step_time": 0.1}, run_id="a"))
    assert numbers(reader.read()[0])[-1] == file.n + 1 and fed == [len(text)]


def test_a_compressed_file_is_read_from_its_start(tmp_path):
    file = NamedFile(tmp_path).train([0.1] * 3000)
    (packed := tmp_path / "log.gz").write_bytes(gzip.compress(file.path.read_bytes(), 0))
    assert numbers(LogReader(packed, recent=True).read()[0])[-2:] == [2999, 3000]
