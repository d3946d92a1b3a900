"""Two ranks print as fast as they can, which makes an MPI launcher split their lines."""

from tests.support import horovodrun
from tf_perfhooks import read_log

PROGRAM = """
import horovod.tensorflow as hvd
from tf_perfhooks import dllogger

hvd.init()
dllogger.init([dllogger.StdOutBackend(0)])
for n in range(3000):
    dllogger.log((0, n), {"loss": 10_000 * hvd.rank() + n + 0.125}, 0)
"""


def test_what_the_launcher_printed_holds_each_ranks_losses(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    (tmp_path / "log").write_text(horovodrun(2, tmp_path / "train.py").stdout)
    run = read_log(tmp_path / "log")
    for rank in range(2):
        assert run.series("loss", rank).tolist() == [10_000 * rank + n + 0.125 for n in range(3000)]
