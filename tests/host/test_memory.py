import subprocess
import sys

import pytest

from tf_perfhooks.measure.host.memory import ChildMemory, MemoryMeter

HOST = {"proc/meminfo": "MemTotal:  1000 kB\nMemFree:  1 kB\nMemAvailable:  500 kB\n"}
VERSION_2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/memory.max": "9000\n",
    "sys/fs/cgroup/job/memory.current": "8900\n",
    "sys/fs/cgroup/job/memory.stat": "anon 8000\nactive_file 200\ninactive_file 400\n",
    "sys/fs/cgroup/job/memory.events": "oom 7\noom_kill {kills}\n",
}
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/job\n",
    "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "9000\n",
    "sys/fs/cgroup/memory/job/memory.usage_in_bytes": "8900\n",
    "sys/fs/cgroup/memory/job/memory.stat": "active_file 1\ntotal_active_file 200\ntotal_inactive_file 400\n",
    "sys/fs/cgroup/memory/job/memory.oom_control": "under_oom 0\noom_kill {kills}\n",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (None, None, None)),
        (HOST, (1024_000, 512_000, None)),
        (HOST | VERSION_1, (9000, 700, 1)),
        (HOST | VERSION_2, (9000, 700, 1)),
        (HOST | VERSION_2 | {"sys/fs/cgroup/job/memory.max": "900000"}, (1024_000, 512_000, 1)),
    ],
)
def test_the_nearest_limit_what_is_left_of_it_and_new_kills(tmp_path, files, expected):
    def write(kills):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.format(kills=kills))

    write(kills=2)
    meter = MemoryMeter(tmp_path)
    write(kills=3)
    assert meter.read() == expected


def test_memory_that_children_share_counts_once():
    source = "import os, sys; kept = b'x' * (100 << 20); os.fork() and print(flush=True); sys.stdin.read()"
    before = ChildMemory().sample().get("children_memory_bytes", 0)
    with subprocess.Popen(
        [sys.executable, "-c", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert 100 << 20 < ChildMemory().sample()["children_memory_bytes"] - before < 150 << 20
