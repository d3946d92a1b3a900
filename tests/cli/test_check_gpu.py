import os
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tests.measure.fake_nvml import Driver, gpu
from tests.support import perfhooks, python
from tf_perfhooks import selfcheck
from tf_perfhooks.cli.check_gpu import command
from tf_perfhooks.measure.host.hardware import describe_hardware

SMI = {
    "name": "Test GPU\nTest GPU",
    "memory.total": "16384\n16384",
    "uuid": "GPU-0abc\nGPU-1abc",
    "memory.used": "1024\n2048",
    "temperature.gpu": "71\n70",
    "enforced.power.limit": "[N/A]\n[N/A]",
    "clocks.max.sm": "1410\n1410",
}


@pytest.mark.parametrize(
    ("changed", "failed"),
    [
        ({}, []),
        ({"memory.total": "16384\n8192"}, ["GPU names and memory"]),
        ({"uuid": "GPU-1abc\nGPU-0abc"}, ["GPU UUIDs"]),
        ({"memory.used": "1536\n2048"}, ["GPU system metrics"]),
    ],
)
def test_a_difference_from_nvidia_smi_fails_its_check_and_so_does_a_broken_framework(
    monkeypatch, tmp_path, changed, failed
):
    Driver(monkeypatch, gpu(0), gpu(1))
    cases = "".join(f"--query-gpu={field}) echo '{rows}';;\n" for field, rows in {**SMI, **changed}.items())
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in\n{cases}esac\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(selfcheck, "find_spec", lambda name: name == "jax")
    monkeypatch.setattr(
        selfcheck, "_load", lambda *_: type("Broken", (), {"module": SimpleNamespace(__version__="0")})
    )
    done = CliRunner().invoke(command, standalone_mode=False)
    statuses = {line[8:].partition(":")[0]: line[:8].strip() for line in done.output.splitlines()[:-1]}
    of_driver = {name: status for name, status in statuses.items() if name.startswith("GPU ")}
    assert len(of_driver) == 3
    assert [name for name, status in of_driver.items() if status != "pass"] == failed
    assert (statuses["callback, weights"], statuses["hook, weights"]) == ("FAIL", "skipped")
    assert done.return_value == 1


@pytest.mark.skipif(bool(describe_hardware()["gpu_info"]["num"]), reason="this machine has a GPU")
def test_without_a_gpu_it_says_so():
    done = perfhooks("check-gpu")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no NVIDIA GPU was found" in done.stderr and "--cpu" in done.stderr


def test_listing_the_commands_does_not_load_the_checks():
    loaded = python("import sys, tf_perfhooks.cli.check_gpu; print(*sys.modules)").stdout.split()
    assert not {"tf_perfhooks.selfcheck", "numpy", "tensorflow"} & set(loaded)
