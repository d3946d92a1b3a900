"""Keeps text in a CSV file from being run as a formula by the spreadsheet that opens it."""

from __future__ import annotations

from typing import Any

_FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def text_cell(value: Any) -> Any:
    """Puts an apostrophe before text that starts like a formula. Numbers and other values pass unchanged."""
    if isinstance(value, str) and (
        value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_SIGNS)
    ):
        return f"'{value}"
    return value
