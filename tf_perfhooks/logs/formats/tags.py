"""The rank tags that launchers put before a line of captured output."""

from __future__ import annotations

import re

# Gloo's `[0]<stdout>:` and Open MPI's `[job,0]<stdout>:`, which may follow a date or a progress bar.
_ANYWHERE = re.compile(r"\[(?:\d{1,9}, ?)?(\d{1,9})\] ?<std(?:out|err)>:")
# MPICH's `[0] `, torchrun's `[rank0]:` and `[default0]:`, and the `0: ` of `srun --label`.
_AT_START = re.compile(r"\ufeff?(?:\[(\d{1,9})\] |\[(?:rank|default)(\d{1,9})\]:| {0,9}(\d{1,6}): )")
_DATE = r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}"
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


def records_in(line: str, marker: re.Pattern[str]) -> list[tuple[int, re.Match[str], str]]:
    """The rank, marker and text of each record in a line, without the other output around it."""
    line = _COLOUR.sub("", line.rstrip("\r\n"))
    matches = list(marker.finditer(line))
    found, rank, start = [], 0, 0
    for match, end in zip(matches, [*(match.start() for match in matches[1:]), len(line)]):
        rank = rank_in(line[start : match.start()], rank) if start == 0 or "<std" in line[start:end] else rank
        other = _START_OF_OTHER_OUTPUT.search(line, match.end(), end)
        start = other.start() if other else end
        found.append((rank, match, line[match.end() : start]))
    return found
