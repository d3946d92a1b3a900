"""Prints a record of numbers as DLLogger's default format does, by filling in one template."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import msgspec

#: Takes a record's values, each a float, an int or None. It returns "" if it can't be used for them.
Filler = Callable[[tuple[Any, ...]], str]

_LONGEST_TEMPLATE = 10_000
_NUMBER_FORMAT = re.compile(r"(?::[ <>^+-]*\d{0,2},?(?:\.\d\d?)?[deEfFgG%]?)?")
_encode = msgspec.json.Encoder().encode


def filler_for(names: Sequence[str], metadata: Sequence[Mapping[str, Any]]) -> Filler:
    formats = [each.get("format", "") for each in metadata]
    units = [str(each.get("unit", "")) for each in metadata]
    words = "".join([*map(str, names), *units])
    if not (
        all(type(name) is str for name in names)
        and all(_NUMBER_FORMAT.fullmatch(text) for text in formats)
        and words.isprintable()
        and len(words) <= _LONGEST_TEMPLATE
        and set("{}").isdisjoint(words)
    ):
        return lambda values: ""
    template = " ".join(f"{name} : {{{text}}} {unit}" for name, text, unit in zip(names, formats, units))
    if any(formats):
        return lambda values: template.format(*values)
    quicker = template.replace("%", "%%").replace("{}", "%s")

    def fill(values: tuple[Any, ...]) -> str:
        """msgspec finds a float's digits several times as fast as `repr`."""
        text = _encode(values)[1:-1].decode()
        texts: list[Any] = text.split(",")
        if "e" in text or "0.0000" in text:  # its exponents are spelled otherwise, and start later
            texts = [v if "e" in t or "0.0000" in t else t for t, v in zip(texts, values)]
        while "null" in texts:  # None, NaN or infinite
            index = texts.index("null")
            texts[index] = values[index]
        return quicker % tuple(texts)

    return fill
