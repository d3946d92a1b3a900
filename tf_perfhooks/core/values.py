"""Turns whatever a user logs into values that JSON can hold."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import numbers
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

PLAIN_TYPES = frozenset({float, int, bool, str, type(None)})
_MAX_DEPTH = 64


def plain(value: Any, outer: tuple[int, ...] = ()) -> Any:
    """`value` as numbers, text, lists and dicts. A tensor is copied to the host. Never raises.

    `outer` identifies the containers around it, so that one that holds itself ends.
    """
    if type(value) in PLAIN_TYPES:
        return value
    try:
        if number := _number_type(type(value)):  # type: ignore[arg-type]
            return number(value)
        if id(value) in outer or len(outer) > _MAX_DEPTH:
            return "..."
        return _convert(value, (*outer, id(value)))
    except Exception:
        return _text(value)


@lru_cache(maxsize=256)
def _number_type(kind: type) -> type | None:
    """What a scalar type, such as one of NumPy's, converts to."""
    if issubclass(kind, numbers.Integral):
        return int
    return float if issubclass(kind, numbers.Real) else None


def _convert(value: Any, outer: tuple[int, ...]) -> Any:
    if hasattr(value, "tolist"):  # NumPy, JAX and torch
        listed = value.tolist()
        return str(value) if type(listed) is type(value) else plain(listed, outer)
    if isinstance(value, enum.Enum):
        return plain(value.value, outer)
    if isinstance(value, (dict, Mapping)):
        return {_key(key): plain(item, outer) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item, outer) for item in value]
    if isinstance(value, (set, frozenset)):
        return [plain(item, outer) for item in sorted(value, key=str)]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "numpy"):  # TensorFlow and Keras
        return plain(value.numpy(), outer)
    if hasattr(value, "__float__"):
        return float(value)
    if isinstance(value, argparse.Namespace):
        return plain(vars(value), outer)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, outer)
    return str(value)


def _key(key: Any) -> Any:
    return key if type(key) in PLAIN_TYPES else str(plain(key))


def _text(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"
