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

#: Matches what `numbers` takes, and a little more. A range is faster than `\d`.
LOOSE_NUMBER = r"([-+.0-9e]+|nan|-?inf)"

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
        """Takes the lines that have a launcher's tag like this one, for any rank, and then the pattern."""
        any_rank = re.sub(r"\d+", r"\\d{1,6}", re.escape(tag))
        compiled = re.compile(rf"\n{any_rank and f'({any_rank})'}{pattern}\r?(?=\n)".encode())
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


def leading_tag(line: str, record_start: int) -> str | None:
    """What stands before a record, if that is nothing or a launcher's tag."""
    tag = line[:record_start]
    return (
        tag if not tag or LEADING_TAG.fullmatch(tag.removesuffix(" ")) or LEADING_TAG.fullmatch(tag) else None
    )


def numbers(texts: Sequence[bytes]) -> Array:
    """Raises ValueError. JSON's numbers parse several times as fast as by `float`."""
    try:
        return floats(_decode_floats(b"[%b]" % b",".join(texts)))
    except REFUSALS:
        return floats(list(map(float, texts)))
