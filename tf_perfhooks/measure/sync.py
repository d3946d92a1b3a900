"""Waits for the devices of the frameworks that the user has loaded, and loads or starts none itself."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any, Callable


def sync_devices(device: Any = None) -> None:
    """Returns when the work queued on the devices has finished. Does nothing while a graph is being built.

    `device` narrows the wait to one of torch's or JAX's devices, or to a TensorFlow device given by name.
    """
    modules = sys.modules
    if context := modules.get("tensorflow.python.eager.context"):
        _sync_tensorflow(context, device)
    if "torch.cuda" in modules:
        _sync_torch(modules["torch"], device)
    if bridge := modules.get("jax._src.xla_bridge"):
        _sync_jax(modules["jax"], bridge, device)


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
            tf.raw_ops.SyncDevice()
    if context.is_async():  # otherwise an op on the CPU has finished when it returns
        context.sync_executors()


def _sync_torch(torch: Any, device: Any) -> None:
    cuda = torch.cuda
    if not cuda.is_initialized() or cuda.is_current_stream_capturing():
        return
    if isinstance(device, (int, torch.device)) or str(device).startswith("cuda"):
        if getattr(device, "type", "cuda") == "cuda":
            cuda.synchronize(device)
        return
    for index in range(cuda.device_count()):
        if torch._C._cuda_hasPrimaryContext(index):  # waiting for an unused GPU would take memory on it
            cuda.synchronize(index)


def _sync_jax(jax: Any, bridge: Any, device: Any) -> None:
    if not bridge.backends_are_initialized():
        return
    everywhere = not isinstance(device, jax.Device)
    # JAX can't wait for a device, only for results.
    for array in jax.live_arrays():
        with suppress(RuntimeError):  # a failed or donated array raises again for whoever uses it
            if not array.is_ready() and (everywhere or device in array.devices()):
                array.block_until_ready()
