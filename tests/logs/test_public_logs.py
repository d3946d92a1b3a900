"""Logs that other programs wrote."""

import pytest

from tf_perfhooks import read_log


@pytest.mark.parametrize(
    ("name", "key", "count", "mean"),
    [
        ("logs/dlll/resnet50_multinode_split_records.json", "train.total_ips", 149, 11176.6248),
        ("logs/dlll/resnet50_2019_no_elapsedtime.json", "train.loss", 8, 7.851855),
        ("logs/dlll/fastpitch_infer_string_steps.json", "latency", 84, 0.070844),
        ("logs/dlll/fastpitch_train_string_values.json", "train_loss", 124, 26.733691),
        ("logs/dll_stdout/tf_resnet50_32gpu_timestamp_prefix.txt", "total_ips", 300, 33317.67),
        ("logs/nvlog_stdout/tf_resnet50_8gpu.txt", "total_ips", 30, 8615.7964),
        ("logs/nvlog_json/tacotron2_inferbench_dgx1.json", "items_per_sec", 16, 147.4293),
        ("golden/nvlog_document.json", "loss", 4, 2.5),
        ("golden/nvlog_stdout.txt", "total_loss", 2, 4.5),
        ("golden/dllogger_stdout.txt", "ips", 2, 120.5),
        ("golden/dllogger_stream.json", "ips", 2, 120.55),
    ],
)
def test_series(shared, name, key, count, mean):
    summary = read_log(shared / name).summary()
    assert summary["metrics"][key]["count"] == count
    assert summary["metrics"][key]["mean"] == pytest.approx(mean, rel=2e-7, abs=1e-6)
    assert summary["skipped_lines"] == 0


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("dlll/resnet50_multinode_split_records.json", "train.total_ips", 11178.0384),
        ("dlll/resnet50_2019_no_elapsedtime.json", "train.loss", 8.34140625),
        ("dlll/fastpitch_infer_many_summaries.json", "avg_RTF", 3.681633),
        ("dll_stdout/pyt_bert_32gpu_tqdm_midline.log", "final_loss", 8.117547),
    ],
)
def test_summaries(shared, name, key, value):
    assert read_log(shared / "logs" / name).summary()["summary"][key] == pytest.approx(value)


def test_particulars(shared):
    def read(name):
        return read_log(next(shared.glob(f"logs/*/{name}*")))

    assert read("fastpitch_train").summary()["summary"] == {}
    assert len(read("fastpitch_infer_many").summary()["summary"]) == 20
    assert read("tf_resnet50_32").summary()["metrics"]["total_ips"]["harmonic_mean"] == pytest.approx(
        33232.98
    )
    assert len(read("pyt_bert").series("step_loss")) == 8
    assert read("tacotron2").hardware["gpu_info"]["num"] == 8
    steps = read("tf_bert").steps("throughput_train").tolist()
    assert (len(steps), steps[:10]) == (36, [1] * 9 + [2])
