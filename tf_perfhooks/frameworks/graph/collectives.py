"""Finds a step's collectives, and groups them into the stretches in which a rank can be blocked."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Callable, NamedTuple

import tensorflow as tf

from .. import private
from ..guard import Unmeasurable
from .ops import LOOPS, WITH_BODIES, ancestors, op_types, producer

_COLLECTIVE = re.compile(
    r"Horovod(Grouped)?(All(reduce|gather|toall)|Reducescatter|Broadcast$)"
    r"|Collective(Reduce|Gather|AllToAll|Bcast)|Nccl(AllReduce|Reduce|Broadcast)"
)
_COSTLY = re.compile(r"MatMul|Conv[23]|Einsum|PyFunc|RNN|While|IteratorGetNext")


class Exchange(NamedTuple):
    """What goes into some collectives, and what comes out."""

    #: With what their branches wait for: under accumulation, the gradients come only through that.
    inputs: list[Any]
    outputs: list[Any]


def is_collective(op: Any) -> bool:
    """Whether `op` is a collective, has one inside, or joins the replicas of this process."""
    if op.type in ("AddN", "ConcatV2"):
        devices = [x.device.rpartition("device:")[2] for x in op.inputs if x.dtype == op.outputs[0].dtype]
        return len(set(devices)) == len(devices) > 1 and len({name[:3] for name in devices}) == 1
    return any(map(_COLLECTIVE.match, op_types(op)))


def computes(types: Iterable[str]) -> bool:
    """Whether a branch or a function with these ops does more than exchange and update."""
    return any(map(_COSTLY.search, types))


def executed(ops: Sequence[Any], results: Any) -> list[Any]:
    """Those of a function's `ops` that run. Timing a collective that nothing needs would start it."""
    roots = [op for op in ops if op.op_def.is_stateful and not _COLLECTIVE.match(op.type)]
    tensors = [x for x in tf.nest.flatten(results, expand_composites=True) if hasattr(x, "op")]
    needed = ancestors([*roots, *tensors])
    return [op for op in ops if op in needed]


def exchanges(ops: Sequence[Any]) -> list[Exchange]:
    """The collectives among `ops`, which are in the order made, as stretches in the order run.

    Each goes as late as it can: the gradients' allreduces make one stretch at the end, since until the last
    gradient is ready the rank is computing. One that feeds the model, as an alltoall does, makes its own.
    """
    found = {op: _exchange(op) for op in ops if is_untimed(op)}
    stretches = defaultdict(list)
    for op, followers in _followers(ops, found).items():
        if found[op].inputs and found[op].outputs:
            stretches[followers].append(found[op])
        elif op.type in WITH_BODIES and found[op].inputs:
            raise Unmeasurable("A collective's results can't be seen from outside its tf.cond or function.")
    if not stretches:
        raise Unmeasurable("The step has no collective of Horovod's or tf.distribute's.")
    return [
        Exchange(*(_unique(x for side in sides for x in side) for sides in zip(*stretches[followers])))
        for followers in sorted(stretches, reverse=True)
    ]


def _followers(ops: Sequence[Any], collectives: dict[Any, Exchange]) -> dict[Any, int]:
    """For each collective, the length of the longest chain of others that wait for it."""
    last_write: dict[str, Any] = {}
    waits_for = {}
    for op in ops if len(collectives) > 1 else ():
        waits_for[op] = [*(x.op for x in op.inputs), *op.control_inputs]
        # A function orders the uses of a variable only once its trace has ended.
        for handle in (x.name for x in op.inputs if x.dtype == tf.resource and op not in collectives):
            if op.type != "ReadVariableOp":
                last_write[handle] = op
            elif handle in last_write:
                waits_for[op].append(last_write[handle])
    chain: dict[Any, int] = defaultdict(int)
    for op, earlier in reversed(waits_for.items()):
        for each in earlier:
            chain[each] = max(chain[each], chain[op] + (op in collectives))
    return {op: chain[op] for op in collectives}


def is_untimed(op: Any) -> bool:
    """False for a function that times its own collectives, and so adds to an array in place."""
    is_self_timed = op.type in WITH_BODIES and {"InplaceAdd", "InplaceUpdate", "Assert"} <= op_types(op)
    return is_collective(op) and not is_self_timed


def _exchange(op: Any) -> Exchange:
    """Seen from outside the branch that it sits in."""
    context = private.v1_control_flow(op)
    if op.type in LOOPS or (context and context.GetWhileContext()):
        raise Unmeasurable("A collective is inside a loop of the graph.")
    if op.type in WITH_BODIES and computes(op_types(op)):
        raise Unmeasurable("A collective is inside a nested tf.function or a tf.cond that also computes.")
    inputs, outputs = list(op.inputs[:1] if op.type.startswith("Collective") else op.inputs), list(op.outputs)
    if context is not None:
        inputs = _boundary(inputs, lambda x: list(x.op.inputs) if _is_in_branch(x.op) else None)
        outputs = _boundary(outputs, lambda x: _uses(x) if _is_in_branch(x.op) else None)
    conditions = [x for x in inputs if x.dtype == tf.bool and not _is_constant(x)]
    return Exchange(_computed(inputs) + conditions, _computed(outputs))


def _boundary(tensors: list[Any], beyond: Callable[[Any], list[Any] | None]) -> list[Any]:
    """Follows `beyond` from `tensors` to the tensors that have none."""
    seen, found = set(), []
    while tensors:
        tensor = tensors.pop()
        if tensor.name not in seen:
            seen.add(tensor.name)
            if (further := beyond(tensor)) is None:
                found.append(tensor)
            tensors += further or []
    return found


def _is_in_branch(op: Any) -> bool:
    """TensorFlow 1's branches have no op of their own: they run from a Switch to a Merge."""
    return private.v1_control_flow(op) is not None or op.type in ("Switch", "RefSwitch")


def _uses(tensor: Any) -> list[Any]:
    return [x for op in tensor.consumers() for x in (op.outputs[:1] if op.type == "Merge" else op.outputs)]


def _is_constant(tensor: Any) -> bool:
    return bool(producer(tensor).type == "Const")


def _computed(tensors: list[Any]) -> list[Any]:
    """The floats among `tensors`, or if there are none the integers."""
    found = [x for x in tensors if x.op.type != "VariableV2" and not _is_constant(x)]
    return [x for x in found if x.dtype.is_floating] or [x for x in found if x.dtype.is_integer]


def _unique(tensors: Iterable[Any]) -> list[Any]:
    return list({tensor.name: tensor for tensor in tensors}.values())
