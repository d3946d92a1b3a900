"""Reads and replaces one argument of a wrapped call, whether it came by position or by keyword."""

from __future__ import annotations

import inspect
from typing import Any, Callable

Call = tuple[tuple[Any, ...], dict[str, Any]]


def with_changed(function: Any, name: str, change: Callable[[Any], Any], call: Call) -> Call:
    """`change` gets the argument `name`, or None if it was left out, and returns the one to pass."""
    arguments, keywords = call
    index = [*inspect.signature(function).parameters].index(name)
    if index < len(arguments):
        return (*arguments[:index], change(arguments[index]), *arguments[index + 1 :]), keywords
    return arguments, {**keywords, name: change(keywords.get(name))}
