"""The costliest ops of a trace's steps, by layer."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from ..graph.vectors import SCOPE
from .events import DATA_CALL, EAGER_OP, PROCESS, Event, Events

# Their time is a wait for something else, or no part of the model.
_LEFT_OUT = re.compile(
    r"Iterator|Optional|Dataset|Horovod|Collective|Nccl|Dequeue|[Uu]nstage|^Dali|^_(Host)?(Send|Recv)"
    r"|^(Save|Restore|MergeV2)|^(Timestamp|SyncDevice)$"
)
_OP = re.compile(r"[^\s:]+:\w+")
# Scopes that TensorFlow adds around the user's.
_PLUMBING = re.compile(
    r"(gradient_tape|gradients|(Stateful)?PartitionedCall|replica|while|cond|training|)(_\d+)?"
)
# A loop's or a branch's function. Without the number after it, it is a layer of that name.
_INLINED = re.compile(r"(?<![^/])(body|then|else)/_\d+/")
# After a layer's scope, a gradient's name has that of the op that it differentiates.
_FORWARD_OP = re.compile(
    r".*_grad|([A-Z][a-z]*\d?[A-Z]?)+(V\d)?(_\d+)?|(convolution|depthwise|matmul)(_\d+)?"
)


def host_ops(events: Events, until: float) -> Iterator[tuple[str, float]]:
    """Each op of the steps as `scope/name:Type`, with its seconds. The pipeline's are left out."""
    runs = {
        event.args.get("id")
        for thread in events.threads
        for event in thread
        if event.name in ("FunctionRun", "SessionRun") and _is_programs_own(event)
    }
    for thread in events.threads:
        for event in thread:
            if event.start > until:
                break
            if (outer := event.outer) and outer.name == PROCESS:
                if _OP.fullmatch(name := event.long_name) and outer.args.get("id") in runs:
                    yield name, event.end - event.start
            elif event.name.startswith(EAGER_OP) and _is_programs_own(event):
                kind = event.name.removeprefix(EAGER_OP)
                if not kind.startswith("__"):  # which is a function
                    yield f":{kind}", event.end - event.start


def device_ops(events: Events, until: float) -> Iterator[tuple[str, float]]:
    """The same for the kernels on accelerators, as the mean of the devices."""
    for device in events.devices:
        for event in device:
            if event.start <= until and _OP.fullmatch(name := event.args.get("tf_op", "")):
                yield name, (event.end - event.start) / len(events.devices)


def by_layer(ops: Iterator[tuple[str, float]], layers: Collection[str]) -> dict[str, float]:
    """`layers` are the names to which Keras 3 may have added a number."""
    by_op: defaultdict[str, float] = defaultdict(float)
    for name, seconds in ops:
        by_op[name] += seconds
    found: defaultdict[str, float] = defaultdict(float)
    for name, seconds in by_op.items():
        path, _, kind = name.rpartition(":")
        if not (_LEFT_OUT.search(kind) or SCOPE in path):
            found[_name(path, re.sub(r"^_(Mkl(Native)?)?", "", kind), layers)] += seconds
    return found


def _name(path: str, kind: str, layers: Collection[str]) -> str:
    if kind.startswith("Xla"):
        return "compiled by XLA"
    scopes = [scope for scope in _INLINED.sub("", path).split("/")[:-1] if not _PLUMBING.fullmatch(scope)]
    if "gradient" in path and len(scopes) > 1 and _FORWARD_OP.fullmatch(scopes[-1]):
        scopes.pop()
    scopes = [layer if (layer := re.sub(r"_\d+$", "", scope)) in layers else scope for scope in scopes]
    return f"{'/'.join(scopes)} ({kind})" if scopes else kind


def _is_programs_own(event: Event) -> bool:
    """False for what a pipeline's function or a `py_function` has started."""
    return not any(outer.name.startswith((DATA_CALL, PROCESS)) for outer in event.outers())
