"""Stands in for NVIDIA's driver libraries: NVML, underneath the real Python bindings, and CUDA."""

import ctypes

import pynvml

from tf_perfhooks.measure.host import visible_gpus

OK, NO_PERMISSION = pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NO_PERMISSION


def gpu(index, **changes):
    """One GPU's answers. An answer of None is a refusal."""
    return {
        "Name": b"Test GPU",
        "UUID": b"GPU-%dabc" % index,
        "PciInfo_v3": {"busId": b"00000000:%02X:00.0" % (10 + index)},
        "MemoryInfo": {"total": 16 << 30, "used": ((index + 1) << 30) + (1 << 29)},
        "MemoryInfo_v2": {"total": 16 << 30, "reserved": 1 << 29, "used": (index + 1) << 30},
        "UtilizationRates": {"gpu": 90 + index},
        "PowerUsage": {"value": 250_500},
        "EnforcedPowerLimit": {"value": 300_000},
        "PowerManagementDefaultLimit": {"value": 400_000},
        "ClockInfo": {"value": 1200},
        "MaxClockInfo": {"value": 1410},
        "Temperature": {"value": 70},
        "CurrentClocksThrottleReasons": {"value": pynvml.nvmlClocksThrottleReasonGpuIdle},
        **changes,
    }


class Cuda:
    """Has no `cuInit`, and no call that makes a context."""

    NOT_INITIALIZED = 3
    #: The numbers of the GPUs that CUDA shows, in its order, once the program has started it.
    order = None

    def cuDeviceGetCount(self, count):
        count._obj.value = len(self.order or ())
        return self.NOT_INITIALIZED if self.order is None else OK

    def cuDeviceGet(self, device, ordinal):
        device._obj.value = ordinal
        return OK

    def cuDeviceGetPCIBusId(self, text, size, device):
        text.value = b"0000:%02x:00.0" % (10 + self.order[device.value])
        return OK


class Driver:
    def __init__(self, monkeypatch, *gpus):
        self.gpus, self.users = gpus, 0
        monkeypatch.setattr(pynvml, "nvmlLib", self)
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
        self.cuda = Cuda()
        monkeypatch.setattr(visible_gpus, "_loaded_cuda", lambda: self.cuda)

    def nvmlInitWithFlags(self, flags):
        self.users += 1
        return OK

    def nvmlShutdown(self):
        self.users -= 1
        return OK

    def nvmlSystemGetDriverVersion(self, text, size):
        text.value = b"550.1"
        return OK

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(self.gpus)
        return OK

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        ctypes.c_size_t.from_buffer(handle._obj).value = index.value + 1
        return OK if self.gpus[index.value] else NO_PERMISSION

    def __getattr__(self, name):
        if name.removeprefix("nvmlDeviceGet") not in self.gpus[0]:
            raise AttributeError(name)

        def query(handle, *outputs):
            answer = self.gpus[ctypes.c_size_t.from_buffer(handle).value - 1][
                name.removeprefix("nvmlDeviceGet")
            ]
            if answer is None:
                return NO_PERMISSION
            if isinstance(answer, bytes):
                outputs[0].value = answer
            else:
                for field, value in answer.items():
                    setattr(outputs[-1]._obj, field, value)
            return OK

        return query
