"""The 2019 DLLogger's JSON document, with `run`, `epoch`, `iter` and `event`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from ...core.errors import InputError
from ...records import keys
from ..dlll import parse_json
from ..log import ParsedFile, RankRecords
from ..text import Chunk
from .captured import LineReader
from .printed import value_of

NAME = "NVLOG document"
MARKER = re.compile(r'\{\s{0,80}"(?:run|epoch|iter|event)"\s{0,80}:\s{0,80}\{')

_RESULT = re.compile(r"(?:average|avg|mean|final|best)[_ .]")


class Reader(LineReader):
    def __init__(self, contents: ParsedFile) -> None:
        super().__init__(contents)
        self._texts: list[str] = []
        self._first_line = 0

    def read(self, chunk: Chunk) -> None:
        self._first_line = self._first_line or chunk.first_line
        self._texts.append(b"".join(chunk.lines).decode())

    def result(self) -> ParsedFile:
        text, name = "".join(self._texts), self.contents.name
        start = next(MARKER.finditer(text)).start()
        records = self.contents.ranks[0] = RankRecords(self.contents.is_partial)
        try:
            for position, (step, data) in enumerate(_records(parse_json(text[start:])[0])):
                records.add(position, math.nan, step, data)
        except json.JSONDecodeError as error:
            line = self._first_line + text.count("\n", 0, start + error.pos)
            raise InputError(f"{name}: the NVLOG document is cut or damaged at line {line}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{name} is JSON, but not laid out as an NVLOG document") from None
        return self.contents


def _records(document: keys.Data) -> Iterator[tuple[object, dict[str, object]]]:
    run = {key: _value(value) for key, value in document.get("run", {}).items()}
    results = {key: run.pop(key) for key in list(run) if _RESULT.match(key)}
    arguments = run.pop("args") if isinstance(run.get("args"), dict) else {}
    yield keys.PARAMETER, {**arguments, **run}

    iterations, epochs = dict(document["iter"]), dict(document["epoch"])
    numbers, epoch_numbers = iterations.pop("x", []), epochs.pop("x", [])
    for index in range(max(map(len, [*iterations.values(), *epochs.values()]), default=0)):
        epoch = _at(epoch_numbers, index, index)
        columns = {key: lists[index] for key, lists in iterations.items() if index < len(lists)}
        for row in range(max(map(len, columns.values()), default=0)):
            yield [epoch, _at(_at(numbers, index, []), row, row)], _row(columns, row)
        if data := _row(epochs, index):
            yield [epoch], data
    for key, events in document.get("event", {}).items():
        for event in events if isinstance(events, list) else [events]:
            yield "event", {key: _value(event.get("value") if isinstance(event, dict) else event)}
    if results:
        yield [], results


def _at(values: list[Any], index: int, default: Any) -> Any:
    return values[index] if index < len(values) else default


def _row(columns: dict[str, list[Any]], index: int) -> dict[str, object]:
    return {key: _value(values[index]) for key, values in columns.items() if index < len(values)}


def _value(value: Any) -> Any:
    return value_of(value) if isinstance(value, str) else value
