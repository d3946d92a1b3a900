"""Turns whatever a user logs into values that JSON can hold."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import numbers
from collections.abc import Mapping
from typing import Any

_PLAIN = frozenset({float, int, bool, str, type(None)})
_MAX_DEPTH = 64


def plain(value: Any, depth: int = 0) -> Any:
    """`value` as numbers, text, lists and dicts. A tensor is copied to the host. Never raises."""
    if type(value) in _PLAIN:
        return value
    if depth > _MAX_DEPTH:
        return "..."
    try:
        return _convert(value, depth + 1)
    except Exception:
        return _text(value)


def _convert(value: Any, depth: int) -> Any:
    if isinstance(value, enum.Enum):
        return plain(value.value, depth)
    if isinstance(value, Mapping):
        return {_key(key): plain(item, depth) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item, depth) for item in value]
    if isinstance(value, (set, frozenset)):
        return [plain(item, depth) for item in sorted(value, key=str)]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "tolist"):  # NumPy, JAX and torch
        listed = value.tolist()
        return float(value) if type(listed) is type(value) else plain(listed, depth)
    if hasattr(value, "numpy"):  # TensorFlow and Keras
        return plain(value.numpy(), depth)
    if isinstance(value, numbers.Integral):
        return int(value)
    if hasattr(value, "__float__"):
        return float(value)
    if isinstance(value, argparse.Namespace):
        return plain(vars(value), depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth)
    return str(value)


def _key(key: Any) -> Any:
    return key if type(key) in _PLAIN else str(plain(key))


def _text(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"
