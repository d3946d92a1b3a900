"""`Run.to_pandas`."""

import io

import pytest

from tests.logs.writing import RankFile, line, save
from tests.support import perfhooks
from tf_perfhooks import read_log

pandas = pytest.importorskip("pandas")


def test_the_frame_is_the_exported_table(tmp_path):
    file = RankFile(tmp_path).train([0.5] * 50, warmup=2, loss=0.25, note="text", communication_time=None)
    file.segment("eval").steps([0.5] * 2, mode="eval").steps([1.5]).log([0], {"loss": 9}).end(loss=9)
    frame = read_log(tmp_path).to_pandas()
    exported = pandas.read_csv(io.StringIO(perfhooks("export", tmp_path, check=True).stdout))
    exported["warmup"] = exported["warmup"].eq(True)
    pandas.testing.assert_frame_equal(frame, exported, check_dtype=False)
    assert (frame["step"].tolist()[-4:], frame["warmup"].sum()) == ([50, 50, 50, 51], 2)
    assert read_log(tmp_path).to_pandas("epochs")["loss"].tolist() == [9]


def test_lists_of_one_number_are_steps_where_the_log_has_no_finer_ones(tmp_path):
    frame = read_log(save(tmp_path / "log", line([5], {"loss": "0.5"}) + line([], {"loss": 1}))).to_pandas()
    assert frame[["step", "loss"]].to_numpy().tolist() == [[5, 0.5]]
