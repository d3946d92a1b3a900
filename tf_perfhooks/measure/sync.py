"""Waits for the devices of the frameworks that the user has loaded, and loads or starts none itself."""

from __future__ import annotations

import sys
import threading
from contextlib import suppress
from functools import cache, partial
from typing import Any, Callable

from ..core.errors import Warnings

_warnings = Warnings()


def sync_devices(device: Any = None) -> None:
    """Returns when the work queued on the devices has finished. Does nothing while a graph is being built.

    `device` narrows the wait to one of torch's or JAX's devices, or to a TensorFlow device given by name.
    """
    for name, sync in _SYNCS:
        if module := sys.modules.get(name):
            try:
                sync(module, device)
            except Exception as error:
                # An asynchronous op's failure is told only to whoever waits, and the program must hear of it.
                if type(error).__module__ == "tensorflow.python.framework.errors_impl" and _is_async(module):
                    raise
                _warnings.once(
                    name, f"can't wait for the device: {error!r}. Times may end before its work does."
                )


def resolve_sync(sync: bool | Callable[[], Any]) -> Callable[[], None] | None:
    """The function that a `sync=` argument stands for, or None for no waiting."""
    if callable(sync):
        return sync
    if sync not in (True, False, None):
        raise TypeError(f"sync must be True, False or a function that waits for the device, not {sync!r}")
    return sync_devices if sync else None


def _sync_tensorflow(module: Any, device: Any) -> None:
    # The public calls would start the runtime, after which the user can no longer choose devices or threads.
    context = module.context_safe()
    if context is None or not context._initialized or not context.executing_eagerly():
        return
    tf = sys.modules["tensorflow"]
    gpus = [found.name for found in context.list_logical_devices("GPU")]
    chosen = [name for name in gpus if isinstance(device, str) and name.endswith(device.upper().lstrip("/"))]
    for name in chosen or gpus:
        with tf.device(name):
            if hasattr(tf.raw_ops, "SyncDevice"):
                tf.raw_ops.SyncDevice()
            else:  # before TensorFlow 2.12: a copy to the host waits for all that is queued
                tf.raw_ops.Empty(shape=[1], dtype=tf.float32).numpy()
    if context.is_async():  # otherwise an op on the CPU has finished when it returns
        context.sync_executors()


def _is_async(module: Any) -> bool:
    with suppress(Exception):
        return bool(module.is_async())
    return False


def _sync_torch(cuda: Any, device: Any) -> None:
    torch = sys.modules["torch"]
    if not cuda.is_initialized() or cuda.is_current_stream_capturing():
        return
    if isinstance(device, (int, torch.device)) or str(device).startswith("cuda"):
        if getattr(device, "type", "cuda") == "cuda":
            cuda.synchronize(device)
        return
    for index in range(cuda.device_count()):
        if torch._C._cuda_hasPrimaryContext(index):  # waiting for an unused GPU would take memory on it
            cuda.synchronize(index)


def _sync_jax(bridge: Any, device: Any) -> None:
    jax = sys.modules["jax"]
    if not bridge.backends_are_initialized():
        return
    everywhere = not isinstance(device, jax.Device)
    # JAX can't wait for a device, only for results. They are listed first, while the device is still at work.
    pending = []
    for array in jax.live_arrays():  # copies between host and device are among them
        with suppress(RuntimeError):  # a donated array
            if not array.is_ready() and (everywhere or device in array.devices()):
                pending.append(array)
    # A device works in order, so one more result waits for those that the program has not kept.
    for each in jax.local_devices() if everywhere else [device]:
        if (each.memory_stats() or {}).get("peak_bytes_in_use") != 0:  # JAX would reserve an unused GPU
            with suppress(RuntimeError):  # no thread may start once Python is exiting
                if marker := _jax_marker(each):
                    pending.append(marker())
    for array in pending:
        with suppress(RuntimeError):  # a failed array raises again for whoever uses it
            array.block_until_ready()


@cache
def _jax_marker(device: Any) -> Callable[[], Any] | None:
    """Queues the least possible work on the device. None if JAX refuses."""
    jax = sys.modules["jax"]
    built: list[Callable[[], Any]] = []

    def build() -> None:
        with suppress(Exception):
            zero = jax.device_put(0.0, device)
            built.append(partial(jax.jit(lambda x: -x).lower(zero).compile(), zero))

    outside = threading.Thread(target=build)  # of the caller's trace and mesh, which belong to its thread
    outside.start()
    outside.join()
    return built[0] if built else None


_SYNCS: tuple[tuple[str, Callable[[Any, Any], None]], ...] = (
    ("tensorflow.python.eager.context", _sync_tensorflow),
    ("torch.cuda", _sync_torch),
    ("jax._src.xla_bridge", _sync_jax),
)
