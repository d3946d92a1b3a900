"""Takes a program's output out of the lines in which a container runtime or a log service stores it."""

from __future__ import annotations

import json
import re

from ..text import MAX_LINE

# Docker and Fluentd have `log`, CloudWatch `message`, Google Cloud `textPayload` and journald `MESSAGE`.
_JSON_START = re.compile(r'[\s\[{]*"')
_JSON_TEXT = re.compile(r'"(?:log|message|textPayload|MESSAGE)": ?(?=")')
_JSON_STREAM = re.compile(r'"stream": ?"(\w+)"')
_decode_at = json.JSONDecoder(strict=False).raw_decode
# `docker logs -t`, `kubectl logs --timestamps`, CI logs; and a CRI runtime's stream, with P for a part.
# DLLogger's own time is followed by a dash.
STAMP = re.compile(
    r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?\]?[ \t](?!- )"
    r"(?:(stdout|stderr) ([FP]) )?"
)


class ContainerLines:
    """Docker and CRI runtimes store a long line in parts, which are joined here."""

    def __init__(self) -> None:
        self._unfinished: dict[str, str] = {}

    def unwrap(self, line: str) -> list[str]:
        """The printed lines whose last parts have come. Raises ValueError for damage."""
        if stamp := STAMP.match(line):
            text = line[stamp.end() :]
            return (
                self._add(stamp[1], text.rstrip("\r\n") if stamp[2] == "P" else text) if stamp[1] else [text]
            )
        if not (_JSON_START.match(line) and (starts := list(_JSON_TEXT.finditer(line)))):
            return [line]
        texts = [_decode_at(line, start.end())[0] for start in starts]
        if line.startswith('{"log"') and (stream := _JSON_STREAM.search(line)):  # Docker's own file
            return [whole for text in texts for whole in self._add(stream[1], text)]
        return [f"{each}\n" for text in texts for each in text.split("\n") if each]

    def _add(self, stream: str, part: str) -> list[str]:
        text = self._unfinished.pop(stream, "") + part
        if text.endswith("\n") or len(text) > MAX_LINE:
            return [text]
        self._unfinished[stream] = text
        return []

    def may_join(self, lines: str) -> bool:
        return bool(self._unfinished) or "stdout P " in lines or "stderr P " in lines

    def rest(self) -> list[str]:
        return [self._unfinished.pop(stream) for stream in list(self._unfinished)]
