from pathlib import Path

from tests.support import column, horovodrun
from tf_perfhooks import read_log


def test_an_unedited_loop_gives_its_steps_and_its_slow_rank(tmp_path):
    program = Path(__file__).with_name("workers") / "unedited.py"
    done = horovodrun(2, "-m", "tf_perfhooks", "run", "--out", tmp_path, "--warmup-steps", 3, program)
    assert (done.stdout, done.stderr.count("perfhooks:")) == ("", 1), done.stderr
    assert done.stderr.count(f"images/s. For details, run: perfhooks summary {tmp_path}") == 1
    assert "AutoGraph" not in done.stderr
    summary = read_log(tmp_path).summary()
    assert (summary["complete"], summary["world_size"]) == (True, 2)
    assert column(tmp_path, "samples") == [8] * 33
    straggler = summary["diagnosis"]["straggler"]
    assert (straggler["rank"], straggler["cause"]) == (1, "host")
