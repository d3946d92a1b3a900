import threading
import time

import psutil
import pynvml
import pytest

from tests.measure.fake_nvml import Driver, gpu
from tf_perfhooks.measure.host import system
from tf_perfhooks.measure.host.system import SystemSampler


def last_sample():
    sampler = SystemSampler(1000)
    sampler.start()
    sampler.stop()
    [sample] = sampler.samples
    return sample


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(system, "_STOP_PATIENCE", 60)


def test_a_short_run_has_a_sample_of_this_process():
    assert last_sample()["memory_bytes"] == pytest.approx(psutil.Process().memory_info().rss, rel=0.2)


@pytest.mark.parametrize(("seconds", "percent"), [(2, 150), (0.001, None)])
def test_cpu_is_a_share_of_one_core_over_a_span_long_enough_to_tell(monkeypatch, seconds, percent):
    monkeypatch.setattr(system, "perf_counter", iter([10, 10 + seconds]).__next__)
    monkeypatch.setattr(system, "process_time", iter([5, 8]).__next__)
    assert last_sample().get("cpu_percent") == percent


def test_usable_gpus_are_sampled_without_what_they_refuse(monkeypatch):
    refused = ("UtilizationRates", "PowerUsage", "EnforcedPowerLimit", "PowerManagementDefaultLimit")
    refused += ("ClockInfo", "MaxClockInfo", "CurrentClocksThrottleReasons")
    driver = Driver(monkeypatch, gpu(0), gpu(1), gpu(2, **dict.fromkeys(refused)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    assert {key: value for key, value in last_sample().items() if key.startswith("gpu")} == {
        "gpu1_utilization": 91,
        "gpu1_memory_bytes": 2 << 30,
        "gpu1_power_watts": 250.5,
        "gpu1_power_limit_watts": 300,
        "gpu1_default_power_limit_watts": 400,
        "gpu1_temperature": 70,
        "gpu1_clock_mhz": 1200,
        "gpu1_max_clock_mhz": 1410,
        "gpu1_throttled": 0,
        "gpu1_heat_slowdown": 0,
        "gpu1_hardware_slowdown": 0,
        "gpu2_memory_bytes": 3 << 30,
        "gpu2_temperature": 70,
    }
    assert driver.users == 0


@pytest.mark.parametrize(
    ("reasons", "flags"),
    [
        ("GpuIdle ApplicationsClocksSetting SyncBoost", []),
        ("SwPowerCap", ["throttled"]),
        ("SwPowerCap SwThermalSlowdown", ["throttled", "heat_slowdown"]),
        ("HwSlowdown HwThermalSlowdown", ["throttled", "heat_slowdown"]),
        ("HwSlowdown HwPowerBrakeSlowdown", ["throttled", "hardware_slowdown"]),
        ("HwSlowdown", ["throttled", "hardware_slowdown"]),
    ],
)
def test_faults_that_lower_the_clock_are_told_from_the_power_cap(monkeypatch, reasons, flags):
    bits = sum(getattr(pynvml, f"nvmlClocksThrottleReason{name}") for name in reasons.split())
    Driver(monkeypatch, gpu(0, CurrentClocksThrottleReasons={"value": bits}))
    sample = last_sample()
    assert [x for x in ("throttled", "heat_slowdown", "hardware_slowdown") if sample[f"gpu0_{x}"]] == flags


def test_it_samples_until_stopped_and_start_and_stop_may_be_repeated():
    before, sampler = set(threading.enumerate()), SystemSampler(0.001)
    for _ in range(2):
        sampler.samples.clear()
        sampler.start()
        sampler.start()
        [thread] = set(threading.enumerate()) - before
        while len(sampler.samples) < 3:
            time.sleep(0.001)
        sampler.stop()
        sampler.stop()
        assert thread.daemon
        assert not thread.is_alive()


@pytest.mark.parametrize("interval", [0, -1, float("nan"), "5", True])
def test_a_bad_interval_is_refused(interval):
    with pytest.raises(ValueError, match="seconds above 0"):
        SystemSampler(interval)
