"""TensorFlow's part is in tests/frameworks. JAX and torch are tested where they are installed."""

import os
from importlib.util import find_spec

import pytest

from tests.support import python
from tf_perfhooks.measure.sync import resolve_sync, sync_devices


def test_sync_arguments():
    assert (resolve_sync(False), resolve_sync(True), resolve_sync(print)) == (None, sync_devices, print)


def test_it_imports_nothing():
    script = """
        import sys
        from tf_perfhooks.measure.sync import sync_devices

        before = set(sys.modules)
        sync_devices()
        print(set(sys.modules) - before, before & {"tensorflow", "torch", "jax"})
    """
    assert python(script).stdout == "set() set()\n"


def test_it_can_be_imported_at_exit():
    script = """
        import atexit, importlib, threading
        atexit.register(lambda: print(importlib.import_module("tf_perfhooks.measure.sync").sync_devices()))
    """
    assert python(script).stdout == "None\n"


if find_spec("jax"):

    def test_jax_is_not_started_and_its_work_is_waited_for():
        script = """
            import jax, jax.numpy as jnp
            from jax._src.xla_bridge import backends_are_initialized
            from tf_perfhooks.measure.sync import sync_devices

            sync_devices()
            print(backends_are_initialized())

            def work(x):
                sync_devices()
                return jax.lax.fori_loop(0, 200, lambda _, y: jnp.tanh(y @ y), x)

            for device in (None, jax.devices()[0]):
                result = jax.jit(work, donate_argnums=0)(jnp.ones((400, 400)))
                print(result.is_ready())
                sync_devices(device)
                print(result.is_ready())
        """
        assert python(script).stdout.split() == ["False", "False", "True", "False", "True"]

    def test_jax_work_whose_result_is_dropped_is_waited_for():
        script = """
            import time, jax, jax.numpy as jnp
            from tf_perfhooks.measure.sync import sync_devices

            work = jax.jit(lambda x: jax.lax.fori_loop(0, 200, lambda _, y: jnp.tanh(y @ y), x))
            x = jnp.ones((400, 400))
            with jax.set_mesh(jax.make_mesh((2,), ("x",))), jax.transfer_guard("disallow"):
                sync_devices()
            jax.live_arrays = list  # hides a result as dropping it does, but lets the test look at it
            result, start = work(x), time.perf_counter()
            sync_devices()
            synced = time.perf_counter()
            result.block_until_ready()  # JAX may mark it as ready a moment after the work has ended
            print(synced - start > time.perf_counter() - synced)
        """
        done = python(script, env={**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
        assert done.stdout == "True\n"
        assert "can't wait" not in done.stderr


if find_spec("torch"):

    @pytest.mark.parametrize(("started", "waited"), [(False, "[]"), (True, "[1, 'cuda:0']")])
    def test_torch_waits_only_for_gpus_in_use(started, waited):
        script = f"""
            import torch
            from tf_perfhooks.measure.sync import sync_devices

            waits = []
            torch.cuda.synchronize = waits.append
            if {started}:  # two GPUs, of which the second is in use
                torch.cuda.is_initialized = lambda: True
                torch.cuda.is_current_stream_capturing = lambda: False
                torch.cuda.device_count, torch._C._cuda_hasPrimaryContext = lambda: 2, bool
            for device in (None, "cuda:0", torch.device("cpu")):
                sync_devices(device)
            print(waits)
        """
        assert python(script).stdout.strip() == waited
