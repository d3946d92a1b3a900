import numpy as np

from tests.support import Clock
from tf_perfhooks import Profiler, read_log


def run(capsys, times, **options):
    clock = Clock()
    with Profiler(None, log_every=2, warmup_steps=2, clock=clock, world_size=2, **options) as profiler:
        for index, _ in enumerate(profiler.steps([np.zeros(10)] * len(times))):
            clock.advance(times[index])
            profiler.log(loss=8 / (index + 1))
    return capsys.readouterr().out.splitlines()


def test_a_line_has_the_loss_the_rate_since_the_last_line_and_the_time_left(capsys):
    lines = [" ".join(line.partition(" - ")[2].split()) for line in run(capsys, [9, 9, 1, 3, 1, 1])]
    assert lines[1:4] == [
        "(0, 2) loss : 4.0000 warmup : True progress : 33 %",
        "(0, 4) loss : 2.0000 images_per_second : 10.00 images/s progress : 66 % time_left : 0:00:04",
        "(0, 6) loss : 1.3333 images_per_second : 20.00 images/s progress : 100 % time_left : 0:00:00",
    ]
    assert lines[4].startswith("() average_images_per_second : 13.33 images/s")
    assert len(lines) == 5


def test_columns_line_up(capsys):
    lines = [line for line in run(capsys, [0.19, 0.21] * 3 + [0.19] * 100) if "time_left" in line]
    assert len({(line.index("images_per_second"), line.index("time_left")) for line in lines}) == 1


def test_captured_lines_read_back(capsys, tmp_path):
    (tmp_path / "stdout.txt").write_text("\n".join(run(capsys, [9, 9, 1, 3, 1, 1])) + "\n")
    assert list(read_log(tmp_path / "stdout.txt").series("images_per_second")) == [10, 20]
