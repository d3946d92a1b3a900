"""Turns whatever a user logs into values that JSON can hold."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import json
import math
import numbers
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

SCALAR_TYPES = frozenset({float, int, bool, str, type(None)})
TOO_DEEP = "... (shortened: nested too deeply)"
_MAX_DEPTH = 64


def to_builtin(value: Any, outer: tuple[int, ...] = ()) -> Any:
    """`value` as numbers, text, lists and dicts. A tensor is copied to the host. Never raises.

    `outer` identifies the containers around it, so that one that holds itself ends.
    """
    if type(value) in SCALAR_TYPES:
        return value
    try:
        if number := number_type(type(value)):  # type: ignore[arg-type]
            return number(value)
        if id(value) in outer:
            return "..."
        if len(outer) > _MAX_DEPTH:
            return TOO_DEEP
        return _convert(value, (*outer, id(value)))
    except Exception:
        return _text(value)


@lru_cache(maxsize=256)
def number_type(kind: type) -> type | None:
    """What a scalar type, such as one of NumPy's, converts to."""
    if issubclass(kind, numbers.Integral):
        return int
    return float if issubclass(kind, numbers.Real) else None


def _convert(value: Any, outer: tuple[int, ...]) -> Any:
    if hasattr(value, "tolist"):  # NumPy, JAX and torch
        listed = value.tolist()
        if type(listed) is not type(value):
            return to_builtin(listed, outer)
        return float(value) if "float" in type(value).__name__ else str(value)  # an older bfloat16
    if isinstance(value, enum.Enum):
        return to_builtin(value.value, outer)
    if isinstance(value, (dict, Mapping)):
        return {_key(key): to_builtin(item, outer) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):  # masking needs a named tuple's names
        return to_builtin(value._asdict(), outer)
    if isinstance(value, (list, tuple)):
        return [to_builtin(item, outer) for item in value]
    if isinstance(value, (set, frozenset)):
        return [to_builtin(item, outer) for item in sorted(value, key=str)]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "numpy"):  # TensorFlow and Keras
        return to_builtin(value.numpy(), outer)
    if hasattr(value, "__float__"):
        return float(value)
    if isinstance(value, argparse.Namespace):
        return to_builtin(vars(value), outer)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return to_builtin(
            {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, outer
        )
    return str(value)


def _key(key: Any) -> Any:
    return key if type(key) in SCALAR_TYPES else str(to_builtin(key))


def _text(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def to_metric(value: Any) -> Any:
    """Like `to_builtin`, but an array of one number is that number."""
    found = to_builtin(value)
    while type(found) is list and len(found) == 1 and hasattr(value, "shape"):
        found = found[0]
    return found


def to_json(value: Any) -> bytes:
    """As DLLogger writes it, with NaN and infinities bare."""
    return json.dumps(to_builtin(value)).encode()


def to_strict_json(value: Any) -> Any:
    """`value` as strict JSON holds it: non-finite numbers are null, and text is valid Unicode."""
    if isinstance(value, dict):
        return {to_strict_json(str(key)): to_strict_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_strict_json(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="backslashreplace").decode()
    return value


def flattened(values: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """Nested mappings, and lists of them, under dotted names."""
    flat: dict[str, object] = {}
    for key, value in values.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = dict(enumerate(value))
        flat.update(
            flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
        )
    return flat
