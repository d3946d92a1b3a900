"""Text from the pieces of a file, for formats whose lines may be of any length."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterable, Iterator

from .source import CHUNK


def text_lines(pieces: Iterable[bytes]) -> Iterator[str]:
    """Text that ends at a line's end wherever it can, with every kind of line end as a newline."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), True)
    rest = ""
    for piece in pieces:
        text = rest + decoder.decode(piece)
        end = text.rfind("\n") + 1 or (len(text) if len(text) > CHUNK else 0)
        text, rest = text[:end], text[end:]
        if text:
            yield text
    if rest := rest + decoder.decode(b"", final=True):
        yield rest
