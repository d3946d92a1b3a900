"""What a user's function is called in the log."""

from __future__ import annotations

import inspect
import os
from functools import partial
from typing import Any


def function_name(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", None) or type(function).__name__
    if name == "<lambda>" and (code := getattr(inspect.unwrap(function), "__code__", None)):
        return f"lambda at {os.path.basename(code.co_filename)}:{code.co_firstlineno}"
    return name
