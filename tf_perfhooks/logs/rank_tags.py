"""The tags with which launchers say which rank printed a line.

MPI launchers tag each piece that they pass on, also in mid-line, so split lines are joined here.
"""

from __future__ import annotations

import io
import re
from typing import Callable, ClassVar

#: What Open MPI's `--timestamp-output` and horovodrun put before a tag.
DATE = r"[A-Z][a-z]{2} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}"
#: The tags that name a stream, and may stand anywhere in a line. Group 1 is the rank.
#: Gloo has `[0]<stdout>:`. Open MPI has `[1,0]<stdout>:`, and from version 5 also
#: `[prterun-host-7@1,0][host:9]<stdout>: `. SageMaker makes `[1,mpirank:0,algo-1]<stdout>:` of it.
STREAM_TAG = re.compile(
    r"\[(?:[\w.@-]{1,300}, ?)?(?:mpirank:)?(\d{1,9})(?:,[\w.-]{1,80})?\]"
    r"(?:\[[\w.:-]{1,300}\])? ?<std(?:out|err)>:"
)
#: Those, MPICH's `[0] `, torchrun's `[rank0]:` and `[default0]:`, and the `0: ` of `srun --label`, to be
#: matched at a line's start. The last group that matched is the rank.
LEADING_TAG = re.compile(
    rf"\ufeff?(?:(?:{DATE})?{STREAM_TAG.pattern}"
    r"|\[(\d{1,9})\] |\[(?:rank|default)(\d{1,9})\]:| {0,9}(\d{1,6}): )"
)


def rank_in(before: str, default: int = 0) -> int:
    """The rank that wrote whatever follows `before` in a line."""
    if not before:
        return default
    if tags := STREAM_TAG.findall(before):
        return int(tags[-1])
    tag = LEADING_TAG.match(before)
    return int(tag[tag.lastindex or 0]) if tag else default


_LONGEST_WAIT = 1 << 20  # characters: a progress bar may never end its line


class LineJoiner:
    """Gives a line for each line, so their numbers hold. A split line stands where its end was."""

    #: Group 1 names the writer.
    TAG: ClassVar[re.Pattern[str]]
    _SPLIT_LINE: ClassVar[re.Pattern[str]]

    def __init__(self) -> None:
        self._unfinished: dict[str, io.StringIO] = {}

    def join(self, lines: str) -> str:
        """The lines that are whole so far. Text without such tags passes unchanged."""
        if not self.may_join(lines):
            return lines
        *ended, last = lines.split("\n")
        return "".join([*(self._line(f"{line}\n") for line in ended), self._line(last)])

    def may_join(self, lines: str) -> bool:
        return bool(self._unfinished or (self._SPLIT_LINE.search(f"\n{lines}") and self.TAG.search(lines)))

    def rest(self) -> list[str]:
        """The lines that never ended."""
        return [self._unfinished.pop(writer).getvalue() for writer in list(self._unfinished)]

    def _tags(self, line: str) -> list[re.Match[str]]:
        return list(self.TAG.finditer(line))

    def _line(self, line: str) -> str:
        tags = self._tags(line)
        if not tags or (len(tags) == 1 and tags[0][1] not in self._unfinished):
            return line
        whole = [line[: tags[0].start()]]
        for tag, end in zip(tags, [*(tag.start() for tag in tags[1:]), len(line)]):
            start = tag.end() if tag[1] in self._unfinished else tag.start()
            text = self._unfinished.setdefault(tag[1], io.StringIO(newline="\n"))
            text.write(line[start:end])
            if tag is tags[-1] or text.tell() > _LONGEST_WAIT:
                whole.append(self._unfinished.pop(tag[1]).getvalue())
        return "".join(whole)


class OpenMpiJoiner(LineJoiner):
    """`loss : 0.25` can arrive as `[1,0]<stdout>:loss : 0.[1,1]<stdout>:...` and `[1,0]<stdout>:25`."""

    # Version 5 puts a space after its tag, which is not the program's.
    TAG = re.compile(rf"(?:{DATE}|\[{DATE}\])?((?=\[[\w.-]{{1,300}}(?:(@)|,)){STREAM_TAG.pattern})(?(2) ?)")
    _SPLIT_LINE = re.compile(r"\]<std(?:out|err)>:.*\]<std")


class MpichJoiner(LineJoiner):
    """Its tag is a plain `[0] `, so `is_text(tag, tag_before)` has to tell which are the program's own."""

    TAG = re.compile(r"\[(\d{1,9})\] ")
    _SPLIT_LINE = re.compile(r"\n\[\d+\] .*\[\d+\] ")

    def __init__(self, is_text: Callable[[re.Match[str], re.Match[str]], bool]) -> None:
        super().__init__()
        self._is_text = is_text

    def _tags(self, line: str) -> list[re.Match[str]]:
        if not (first := self.TAG.match(line)):
            return []
        tags, interrupted = [first], set()
        for tag in self.TAG.finditer(line, first.end()):
            before = tags[-1]
            resumes = tag[1] != before[1] and (tag[1] in self._unfinished or tag[1] in interrupted)
            if resumes or not self._is_text(tag, before):
                interrupted.add(before[1])
                tags.append(tag)
        return tags
