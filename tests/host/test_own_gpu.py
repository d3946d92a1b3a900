"""A rank describes and samples its own GPU."""

import sys

import pynvml
import pytest

from tests.measure.fake_nvml import Driver, gpu
from tf_perfhooks.measure.host import system
from tf_perfhooks.measure.host.hardware import describe_hardware
from tf_perfhooks.measure.host.system import SystemSampler


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(system, "_STOP_PATIENCE", 60)


def gpu_sample(meanwhile=lambda: None, **options):
    sampler = SystemSampler(1000, **options)
    sampler.start()
    meanwhile()
    sampler.stop()
    return {key: value for key, value in sampler.samples[0].items() if key.startswith("gpu")}


def own_gpus(**options):
    usable = describe_hardware(**options)["gpu_info"]["usable"]
    assert {key.partition("_")[0] for key in gpu_sample(**options)} == {f"gpu{n}" for n in usable or ()}
    return usable


@pytest.mark.parametrize(
    ("variable", "listed", "usable"),
    [(None, "5", [5]), (None, "3, 1", [3, 1]), ("4,6", "1", [6]), ("GPU-7,2", "0", [7]), ("2", "", [2])],
)
def test_case_68_a_session_picks_among_the_gpus_that_cuda_shows(monkeypatch, variable, listed, usable):
    Driver(monkeypatch, *map(gpu, range(8)))
    if variable:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert own_gpus(visible_device_list=listed) == usable


def test_case_68_cudas_numbers_follow_the_pci_bus_and_not_nvml(monkeypatch):
    Driver(monkeypatch, gpu(1), gpu(0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert own_gpus() == [1]


def test_case_68_the_order_of_unlike_gpus_is_never_guessed(monkeypatch):
    driver = Driver(monkeypatch, gpu(0, Name=b"For the display"), gpu(1))
    assert own_gpus() == [0, 1]
    assert own_gpus(visible_device_list="0") is None
    assert "PCI_BUS_ID" in describe_hardware(visible_device_list="0")["gpu_info"]["reason"]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert own_gpus(visible_device_list="0") == [0]
    monkeypatch.delenv("CUDA_DEVICE_ORDER")
    started_later = gpu_sample(lambda: setattr(driver.cuda, "order", [1, 0]), visible_device_list="0")
    assert started_later["gpu1_utilization"] == 91 and own_gpus(visible_device_list="0") == [1]


@pytest.mark.parametrize("variable", ["0", "MIG-abc"])
def test_case_68_cuda_that_has_started_knows_better_than_the_variable(monkeypatch, variable):
    Driver(monkeypatch, *map(gpu, range(8))).cuda.order = [6]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert own_gpus() == [6]


def test_case_68_memory_is_without_the_drivers_reserve_where_the_driver_tells_it(monkeypatch):
    Driver(monkeypatch, gpu(0))
    assert gpu_sample()["gpu0_memory_bytes"] == 1 << 30
    Driver(monkeypatch, {call: answer for call, answer in gpu(0).items() if call != "MemoryInfo_v2"})
    assert gpu_sample()["gpu0_memory_bytes"] == 3 << 29


@pytest.mark.parametrize(
    ("call", "lost"), [("PowerUsage", {"gpu0_power_watts"}), ("UUID", set()), ("PciInfo", set())]
)
def test_case_68_a_call_that_the_bindings_lack_costs_one_metric(monkeypatch, call, lost):
    Driver(monkeypatch, gpu(0))
    whole = gpu_sample()
    monkeypatch.delattr(pynvml, f"nvmlDeviceGet{call}")
    assert len(whole) == 11 and gpu_sample().keys() == whole.keys() - lost


@pytest.mark.parametrize("has_private_name", [True, False])
def test_case_68_set_visible_devices_is_read_without_starting_tensorflow(monkeypatch, has_private_name):
    tf = pytest.importorskip("tensorflow")
    eager = sys.modules["tensorflow.python.eager.context"]
    devices = [b"/physical_device:CPU:0", *(b"/physical_device:GPU:%d" % n for n in range(8))]
    monkeypatch.setattr(eager.pywrap_tfe, "TF_ListPhysicalDevices", lambda: devices)
    monkeypatch.setattr(eager, "_context", context := eager.Context())
    driver = Driver(monkeypatch, *map(gpu, range(8)))
    assert own_gpus() == list(range(8)) and context._physical_devices is None
    tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[2], "GPU")
    driver.cuda.order = list(range(7, -1, -1))
    if not has_private_name:
        monkeypatch.setattr(eager, "context_safe", object)
    assert own_gpus() == [5] and context._context_handle is None
