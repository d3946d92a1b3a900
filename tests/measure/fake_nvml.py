"""Stands in for NVIDIA's driver library, underneath the real Python bindings."""

import ctypes

import pynvml

OK, NO_PERMISSION = pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NO_PERMISSION


def gpu(index, **changes):
    """One GPU's answers. An answer of None is a refusal."""
    return {
        "Name": b"Test GPU",
        "UUID": b"GPU-%dabc" % index,
        "MemoryInfo": {"total": 16 << 30, "used": (index + 1) << 30},
        "UtilizationRates": {"gpu": 90 + index},
        "PowerUsage": {"value": 250_500},
        "Temperature": {"value": 70},
        "CurrentClocksThrottleReasons": {"value": pynvml.nvmlClocksThrottleReasonGpuIdle},
        **changes,
    }


class Driver:
    def __init__(self, monkeypatch, *gpus):
        self.gpus, self.users = gpus, 0
        monkeypatch.setattr(pynvml, "nvmlLib", self)
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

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
