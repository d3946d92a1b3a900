"""Tells a hand-written step's loss from what it differentiates and what it returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...core.values import to_builtin
from ..graph.ops import producer

_SCALINGS = ("Mul", "RealDiv", "DivNoNan")


def returned_loss(results: Any) -> Any:
    """For a step that differentiates nothing: the result named "loss", or its only scalar."""
    if isinstance(results, Mapping):
        return results.get("loss") if _is_float(results.get("loss")) else None
    scalars = _scalars(results)
    return scalars[0] if len(scalars) == 1 else None


def graph_loss(target: Any, results: Any) -> Any:
    """What the step returns, if `target` is that times or over some number, and otherwise `target`."""
    returned = {producer(x): x for x in _scalars(results)}
    waiting = [target]
    for tensor in waiting:
        op = producer(tensor)
        if op in returned and op.type != "Const":
            return returned[op]
        if op.type in _SCALINGS and len(waiting) < 16:
            waiting += op.inputs[: 2 if op.type == "Mul" else 1]
    return target


def eager_loss(target: Any, results: Any) -> float:
    """The same without a graph, where only a whole ratio shows that one is the other, scaled."""
    loss = mean(target)
    for value in map(mean, _scalars(results)):
        ratio = max(loss / value, value / loss) if loss and value else math.nan
        if 1 <= ratio <= 1024 and math.isclose(ratio, round(ratio), rel_tol=1e-6):
            return value
    return loss


def mean(tensor: Any) -> float:
    return float(np.mean(to_builtin(tensor)))


def distinct(targets: Sequence[Any]) -> list[Any]:
    return list({id(x): x for x in targets}.values())


def _is_float(x: Any) -> bool:
    return isinstance(x, tf.Tensor) and bool(x.dtype.is_floating)


def _scalars(results: Any) -> list[Any]:
    return [x for x in tf.nest.flatten(results) if _is_float(x) and x.shape.rank == 0]
