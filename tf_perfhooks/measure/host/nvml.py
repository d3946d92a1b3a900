"""NVIDIA's GPUs through NVML, which needs no `nvidia-smi` and creates no CUDA context."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Callable

from .visible_gpus import GpuIdentity, pci_address, usable_gpus

# NVML's reasons for lowered clocks that cost a busy GPU speed. The others are idleness and settings.
_POWER_CAP, _SLOWDOWN, _SOFTWARE_HEAT, _HARDWARE_HEAT, _POWER_BRAKE = 0x4, 0x8, 0x20, 0x40, 0x80
_HEAT = _SOFTWARE_HEAT | _HARDWARE_HEAT

#: Takes the bindings and a GPU's handle.
_Query = Callable[[Any, Any], Any]

# Each metric's queries, of which the first that the driver and the bindings know is used.
_METRICS: dict[str, tuple[_Query, ...]] = {
    "utilization": (lambda nvml, gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,),
    "memory_bytes": (
        # Version 2 leaves out what the driver reserves for itself, as `nvidia-smi` does.
        lambda nvml, gpu: nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2).used,
        lambda nvml, gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used,
    ),
    "power_watts": (lambda nvml, gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,),
    "power_limit_watts": (lambda nvml, gpu: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,),
    "default_power_limit_watts": (
        lambda nvml, gpu: nvml.nvmlDeviceGetPowerManagementDefaultLimit(gpu) / 1000,
    ),
    "temperature": (
        lambda nvml, gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        lambda nvml, gpu: nvml.nvmlDeviceGetTemperatureV(gpu, nvml.NVML_TEMPERATURE_GPU),
    ),
    "clock_mhz": (lambda nvml, gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),),
    "max_clock_mhz": (lambda nvml, gpu: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_SM),),
}
_CLOCK_REASONS: tuple[_Query, ...] = (
    lambda nvml, gpu: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
    lambda nvml, gpu: nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu),
)


def _slowdowns(reasons: int) -> dict[str, int]:
    """The power cap is normal under full load, so the two faults are given apart from it."""
    is_hot = bool(reasons & _HEAT)
    # The general bit is also set along with the hardware's thermal one.
    is_braked = bool(reasons & _POWER_BRAKE or (reasons & _SLOWDOWN and not reasons & _HARDWARE_HEAT))
    return {
        "throttled": int(is_hot or is_braked or bool(reasons & _POWER_CAP)),
        "heat_slowdown": int(is_hot),
        "hardware_slowdown": int(is_braked),
    }


class Gpus:
    """The host's GPUs. A query that fails gives None, and its reason is kept in `refusals`."""

    def __init__(self, nvml: Any, visible_device_list: str | None) -> None:
        self._nvml, self._visible_device_list = nvml, visible_device_list
        self.refusals: dict[str, str] = {}
        self._handles = [
            self._ask(f"GPU {number}", nvml.nvmlDeviceGetHandleByIndex, number)
            for number in range(nvml.nvmlDeviceGetCount())
        ]
        self._names = self._ask_each("name", lambda gpu: nvml.nvmlDeviceGetName(gpu))
        uuids = self._ask_each("UUID", lambda gpu: nvml.nvmlDeviceGetUUID(gpu))
        addresses = self._ask_each(
            "PCI address", lambda gpu: pci_address(nvml.nvmlDeviceGetPciInfo(gpu).busId)
        )
        self._identities = [
            GpuIdentity(number, *identity)
            for number, identity in enumerate(zip(self._names, uuids, addresses))
            if self._handles[number] is not None
        ]

    def describe(self) -> dict[str, object]:
        memory = self._ask_each("memory", lambda gpu: self._nvml.nvmlDeviceGetMemoryInfo(gpu).total)
        return {
            "driver_version": self._ask("driver version", lambda: self._nvml.nvmlSystemGetDriverVersion()),
            "num": len(self._handles),
            "name": self._names,
            "mem": [None if total is None else f"{total >> 20} MiB" for total in memory],
            "usable": self._usable(),
        }

    def sample(self) -> dict[str, float]:
        """What this process's GPUs are doing now, under NVML's numbers for them."""
        sample = {}
        for number in self._usable() or ():
            values = {name: self._first_answer(name, queries, number) for name, queries in _METRICS.items()}
            if (reasons := self._first_answer("clock reasons", _CLOCK_REASONS, number)) is not None:
                values.update(_slowdowns(reasons))
            sample.update({f"gpu{number}_{name}": each for name, each in values.items() if each is not None})
        return sample

    def _first_answer(self, what: str, queries: tuple[_Query, ...], number: int) -> Any:
        answers = (self._ask(what, query, self._nvml, self._handles[number]) for query in queries)
        return next((each for each in answers if each is not None), None)

    def _usable(self) -> list[int] | None:
        """Asked anew each time, since a program may start CUDA or pick its GPU after the profiler starts."""
        usable: list[int] | None = self._ask(
            "usable", usable_gpus, self._identities, self._visible_device_list
        )
        return usable

    def _ask_each(self, what: str, query: Callable[[Any], Any]) -> list[Any]:
        return [
            None if handle is None else self._ask(f"{what} of GPU {number}", query, handle)
            for number, handle in enumerate(self._handles)
        ]

    def _ask(self, what: str, query: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return query(*arguments)
        except Exception as error:  # bindings of another release lack some calls altogether
            self.refusals[what] = str(error)
            return None


@contextmanager
def open_gpus(visible_device_list: str | None = None) -> Iterator[Gpus]:
    """Raises where there is no driver. NVML counts its users, so the program's own use is not disturbed."""
    import pynvml

    pynvml.nvmlInit()
    try:
        yield Gpus(pynvml, visible_device_list)
    finally:
        pynvml.nvmlShutdown()
