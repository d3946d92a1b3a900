"""DLLogger's JSON stream, `DLLL {...}`, from any writer."""

from __future__ import annotations

import math
from typing import Any

from ...records import keys
from .. import dlll
from ..log import ParsedFile
from ..rank_tags import rank_in
from ..table import number
from ..text import Chunk
from .captured import LineReader
from .stream_blocks import KnownKeys, read_blocks

NAME = "DLLogger JSON stream"
MARKER = dlll.MARKER


class Reader(LineReader):
    def __init__(self, contents: ParsedFile) -> None:
        super().__init__(contents)
        self._known: KnownKeys = {}

    def read(self, chunk: Chunk) -> None:
        for index in read_blocks(chunk, self.contents, self._known):
            line = chunk.lines[index].decode()
            is_untagged = line.startswith(dlll.PREFIX)  # whatever its text holds
            (self.read_line if is_untagged else self.read_captured)(chunk.first_line + index, line)

    def read_line(self, number: int, line: str) -> None:
        rank = 0
        for before, record in dlll.records_in(line):
            rank = rank_in(before, rank)
            try:
                self._add(number, rank, record)
            except (ValueError, LookupError, TypeError, AttributeError):
                self.contents.skip(number)

    def _add(self, line: int, rank: int, record: Any) -> None:
        writer = None if record.get(keys.RUN_ID) is None else str(record[keys.RUN_ID])
        if record.get("type") == "METADATA":
            metric, metadata = str(record["metric"]), dict(record["metadata"] or {})
            self.contents.ranks[rank].describe(metric, metadata, writer)
            return
        step, data, time = record["step"], record["data"], number(record.get("timestamp"))
        data = data if isinstance(data, dict) else {"value": data}
        position = self.contents.position(line)
        self.contents.ranks[rank].add(position, math.nan if time is None else time, step, data, writer)
