"""The fast way through printed records: one pattern takes all of a chunk's lines that look alike."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, count
from typing import NamedTuple

import msgspec
import numpy as np

from ..dlll import REFUSALS
from ..rank_tags import LEADING_TAG, rank_in
from ..table import Array, floats
from .containers import STAMP

#: Matches what `numbers` takes, and a little more. A range is faster than `\d`.
LOOSE_NUMBER = r"([-+.0-9aefin]+)"

_decode_floats = msgspec.json.Decoder(list[float]).decode
_rank_in = lru_cache(maxsize=1 << 12)(rank_in)


class Matches(NamedTuple):
    #: Of the lines in their chunk.
    indices: Array
    #: Each line's, or one for all.
    ranks: Array
    #: For each of the pattern's groups, its text in each line.
    groups: list[list[bytes]]


class Unmatched:
    """The lines of a chunk that no pattern has taken yet."""

    def __init__(self, lines: list[bytes]) -> None:
        self.indices = np.arange(len(lines))
        # Each line comes after a newline, since a pattern that starts with a literal is searched for faster.
        self.text = b"".join([b"\n", *lines])

    def take(self, tag: str, pattern: str) -> Matches:
        """Takes the lines that start like `tag`, with any time and rank, and go on with the pattern."""
        stamp, tag = _without_stamp(tag)
        stamp, tag = (re.sub(r"\d+", "[0-9]{1,9}", re.escape(each)) for each in (stamp, tag))
        compiled = re.compile(rf"\n{stamp}{tag and f'({tag})'}{pattern}\r?(?=\n)".encode())
        pieces, stride = compiled.split(self.text), compiled.groups + 1
        gaps, *groups = (pieces[start::stride] for start in range(stride))
        passed = np.ones(len(gaps), np.int64)
        filled = list(compress(count(), gaps))
        passed[filled] = [gaps[index].count(b"\n") + 1 for index in filled]
        taken = passed[:-1].cumsum() - 1
        indices, self.indices = self.indices[taken], np.delete(self.indices, taken)
        self.text = b"".join(filter(None, gaps))
        tags = groups.pop(0) if tag else [b""]
        ranks = {each: _rank_in(each.decode()) for each in set(tags)}
        return Matches(indices, np.array(list(map(ranks.get, tags if len(ranks) > 1 else ranks))), groups)


def _without_stamp(before: str) -> tuple[str, str]:
    end = stamp.end() if (stamp := STAMP.match(before)) and stamp[2] != "P" else 0
    return before[:end], before[end:]


def leading_tag(line: str, record_start: int) -> str | None:
    """What stands before a record, if that is at most a container's time and a launcher's tag."""
    stamp, tag = _without_stamp(line[:record_start])
    is_tag = LEADING_TAG.fullmatch(tag) or LEADING_TAG.fullmatch(tag.removesuffix(" "))
    # Behind a time, MPICH's split lines would not be noticed.
    return stamp + tag if not tag or (is_tag and not (stamp and tag.endswith("] "))) else None


def numbers(texts: Sequence[bytes]) -> Array:
    """Raises ValueError. JSON's numbers parse several times as fast as by `float`."""
    try:
        return floats(_decode_floats(b"[%b]" % b",".join(texts)))
    except REFUSALS:
        return floats(list(map(float, texts)))
