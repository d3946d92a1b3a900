"""Finds records in captured output, among progress bars and the rank tags of launchers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..log import Contents
from ..source import Chunk, as_text

# Gloo's `[0]<stdout>:` and Open MPI's `[job,0]<stdout>:`, which may follow a date or a progress bar.
_ANYWHERE = re.compile(r"\[(?:\d{1,9}, ?)?(\d{1,9})\] ?<std(?:out|err)>:")
# MPICH's `[0] `, torchrun's `[rank0]:` and `[default0]:`, and the `0: ` of `srun --label`.
_AT_START = re.compile(r"\ufeff?(?:\[(\d{1,9})\] |\[(?:rank|default)(\d{1,9})\]:| {0,9}(\d{1,6}): )")
_DATE = r"[A-Z][a-z]{2} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}"
_START_OF_OTHER_OUTPUT = re.compile(rf"\r|(?:{_DATE})?{_ANYWHERE.pattern}")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,40}[A-Za-z]")


def rank_in(before: str, default: int = 0) -> int:
    """The rank that wrote whatever follows `before` in a line."""
    if not before:
        return default
    if tags := _ANYWHERE.findall(before):
        return int(tags[-1])
    tag = _AT_START.match(before)
    return int(tag[tag.lastindex or 0]) if tag else default


class Printed(NamedTuple):
    """A record in captured output, without the other output around it."""

    line: int
    rank: int
    marker: re.Match[str]
    text: str
    ends_file: bool  # with no line end after it


def printed_records(
    chunks: Iterable[Chunk], contents: Contents, marker: re.Pattern[str], remains: re.Pattern[str]
) -> Iterator[Printed]:
    """Each record that starts with `marker`. A line with the `remains` of one before that is damaged."""
    for chunk in chunks:
        for number, raw in enumerate(chunk.lines, chunk.first_line):
            line = as_text(raw).rstrip("\r\n")
            line = _COLOUR.sub("", line) if "\x1b" in line else line
            matches = list(marker.finditer(line))
            starts = [*(match.start() for match in matches), len(line)]
            if remains.search(line, 0, starts[0]):
                contents.skip(number)
            rank, done = 0, 0
            for match, end in zip(matches, starts[1:]):
                rank = rank_in(line[done : match.start()], rank)
                text = line[match.end() : end]
                if ("<std" in text or "\r" in text) and (other := _START_OF_OTHER_OUTPUT.search(text)):
                    text = text[: other.start()]
                done = match.end() + len(text)
                yield Printed(number, rank, match, text, done == len(line) and not raw.endswith(b"\n"))
