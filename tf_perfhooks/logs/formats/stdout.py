"""DLLogger's stdout, `DLL time - step name : value unit`, as a terminal or a launcher captured it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import count
from typing import Any, Callable

import numpy as np

from ...records import keys
from ..log import LABEL, LINE_BITS, SUMMARY, level_of
from ..table import Array, Block, Column
from .captured import PrintedReader
from .printed import NUMBER, value_of
from .printed_blocks import LOOSE_NUMBER, Unmatched, numbers

NAME = "DLLogger stdout"

_TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:[-+]\d\d:\d\d)?"
MARKER = re.compile(rf"DLL ({_TIME}) -(?: |$)", re.ASCII)

_SEPARATOR = re.compile(r" :(?: |$)")
_BRACKETS = re.compile(r"[(\[]([^()\[\]]*)[)\]](?= |$)")
_COUNTER = re.compile(r" {0,9}([A-Za-z][A-Za-z_ ]{0,40}): {1,9}(-?\d{1,15}(?:\.\d+)?)(?: ?/ ?\d+)?,?(?= |$)")
_WORDY_STEP = re.compile(r"^(?:Global )?Step (?:: )?(\d+)(?: {1,9}\|)?(?= )")
_SUMMARY = re.compile(r"(?:Summary:?|Finished \||)(?= |$)")
_OLD_VALUE = re.compile(r"(?<= )\S+ -> ")
_FIRST_NUMBER = re.compile(rf"({NUMBER})(?:$| (?!->|x |\d)(\S*)(.*))", re.ASCII | re.DOTALL)
_CELL = re.compile(rf"(?:(.{{1,80}}?) {{1,80}})??({NUMBER})(?:/\d+)?(?: {{1,9}}(\S+))?", re.ASCII)
_LONE_NUMBER = re.compile(rf"(?<![^ (\[])({NUMBER})(?![^ ,)\]/])", re.ASCII)
_LOCAL_TIME = r"DLL (\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{6})?) - "
_STEP_CELLS = ("epoch", "iter", "iteration", "step")

Pair = tuple[str, Any, str]  # key, value and unit


class Reader(PrintedReader):
    START = MARKER
    REMAINS = re.compile(rf"\x00|\bDLL \d|^\W?L{{0,2}} ?{_TIME} - .* : ")
    # A list of one number as a value or as the step, or an index in a key.
    OWN_BRACKETS = re.compile(
        r"(?<= : )\[\d+\] (?= |None|\r?$)|(?<= - )\[\d+\] (?=[^\W\d])(?!DL{0,2}[ \[])|(?<=\w)\[\d+\] : "
    )
    _pads_values = False

    def read_record(self, line: int, rank: int, start: re.Match[str], text: str, ends_file: bool) -> None:
        # DLLogger prints a space or a unit after every value, so a file that ends in a value was cut.
        is_cut = self._pads_values and ends_file and " " not in _SEPARATOR.split(text)[-1].lstrip()
        self._pads_values |= text.endswith(" ")
        if is_cut or not (parsed := _parse(text)):
            raise ValueError(text)
        (step, pairs), records = parsed, self.contents.ranks[rank]
        records.add(
            self.contents.position(line), _seconds(start[1]), step, {key: value for key, value, _ in pairs}
        )
        self._describe(rank, pairs)

    def _describe(self, rank: int, pairs: list[Pair]) -> None:
        records = self.contents.ranks[rank]
        for key, _, unit in pairs:
            if unit and unit != "None" and key not in records.metadata[None]:
                records.describe(key, {"unit": unit})

    def take_alike(
        self, lines: Unmatched, first_line: int, tag: str, start: re.Match[str], text: str
    ) -> Callable[[], None] | None:
        if not (re.fullmatch(_LOCAL_TIME, start[0]) and (template := _template(text))):
            return None
        pattern, step, pairs = template
        indices, ranks, (dates, *texts) = lines.take(tag, _LOCAL_TIME + pattern)
        if not len(indices):
            return None
        pieces = _LONE_NUMBER.findall(text)
        columns: dict[str, Column] = {}
        for key, index, _ in pairs:
            is_whole = index is not None and type(value_of(pieces[index])) is int
            columns[key] = None if index is None else numbers(texts[index]).astype(int if is_whole else float)
        steps = np.column_stack([numbers(texts[index]) for index in np.atleast_1d(step)])
        block = Block((first_line + indices) << LINE_BITS, _all_seconds(dates), steps, columns)

        def add() -> None:
            self._pads_values |= text.endswith(" ")
            for rank, part in block.split(ranks):
                self.contents.ranks[int(rank)].add_block(level_of(step), part, None)
                self._describe(int(rank), pairs)

        return add


def _template(text: str) -> tuple[str, Any, list[Pair]] | None:
    """A pattern for the records that differ in their numbers alone. Step and values name its groups.

    The text is parsed once more with its numbers counted up, to see where each one goes.
    """
    counter, parsed = count(), _parse(text)
    probe = _parse(_LONE_NUMBER.sub(lambda _: str(next(counter)), text))
    if not (parsed and probe and probe[1]) or level_of(probe[0]) in (
        SUMMARY,
        LABEL,
        keys.SYSTEM,
        keys.HISTOGRAM,
    ):
        return None
    (step, pairs), pieces = probe, _LONE_NUMBER.split(text)
    values, counters = list(map(value_of, pieces[1::2])), np.atleast_1d(step).tolist()
    used = [*counters, *(index for _, index, _ in pairs if index is not None)]
    if not all(type(index) is int and 0 <= index < len(values) for index in used):
        return None
    own_step = [values[index] for index in step] if isinstance(step, list) else values[step]
    own_pairs = [(key, None if index is None else values[index], unit) for key, index, unit in pairs]
    if repr((own_step, own_pairs)) != repr(parsed) or any(type(values[each]) is not int for each in counters):
        return None
    pattern = list(map(re.escape, pieces))
    for index, value in enumerate(values):
        group = "([0-9]{1,15})" if type(value) is int else LOOSE_NUMBER
        pattern[2 * index + 1] = group if index in used else f"({pattern[2 * index + 1]})"
    return "".join(pattern), step, pairs


def _all_seconds(dates: list[bytes]) -> Array:
    """The local time's offset is the same throughout a minute."""
    times = np.array(dates).astype("datetime64[us]")
    minutes, which = np.unique(times.astype("datetime64[m]"), return_inverse=True)
    seconds: Array = np.array([_seconds(str(each)) for each in minutes])[which]
    seconds += (times - minutes[which]).astype(np.int64) / 1e6
    return seconds


def _seconds(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        return math.nan


def _parse(text: str) -> tuple[Any, list[Pair]] | None:
    if "|" in text and not _SEPARATOR.search(text):
        return _parse_cells(_OLD_VALUE.sub("", text))
    head, *pieces = _SEPARATOR.split(_WORDY_STEP.sub(r"Step: \1", text))
    step, key = _step(head, bool(pieces))
    if not pieces:
        return (step, []) if text.strip() and not key else None
    return (step, list(_pairs(key, pieces, step == keys.PARAMETER))) if key else None


def _step(head: str, has_key: bool) -> tuple[Any, str]:
    """The step as the default format or a script's own prints it, and the first key after it."""
    if match := _BRACKETS.match(head):
        parts = (part.strip(" '\"") for part in match[1].split(","))
        return [value_of(part) for part in parts if part], head[match.end() :].strip()
    counters, end = [], 0
    while match := _COUNTER.match(head, end):
        counters.append(match)
        end = match.end()
    if counters:
        numbers = [value_of(counter[2]) for counter in counters]
        is_bare = len(numbers) == 1 and "epoch" not in counters[0][1].lower()
        return numbers[0] if is_bare else numbers, head[end:].strip()
    if match := _SUMMARY.match(head):
        return [], head[match.end() :].strip()
    word, _, key = head.partition(
        " " if head.startswith(keys.PARAMETER) or "  " not in head.rstrip() else "  "
    )
    return ([], word) if has_key and not key.strip() else (value_of(word), key.strip())


def _pairs(key: str, pieces: list[str], is_parameter: bool) -> Iterator[Pair]:
    """Between two colons stand a value, its unit and the next key. Two spaces mark an empty unit."""
    for piece in pieces[:-1]:
        words = piece.strip()
        text, gap, next_key = words.rpartition("  ")
        if not gap:
            first, *rest = words.split(" ", 2)
            if piece.startswith("  ") and isinstance(value_of(first), str):
                text, next_key = "", words
            else:
                text, next_key = " ".join([first, *rest[:-1]]), "".join(rest[-1:])
        yield (key, *_value(text.strip(), is_parameter))
        key = next_key
    yield (key, *_value(pieces[-1].strip(), is_parameter))


def _value(text: str, is_parameter: bool) -> tuple[Any, str]:
    match = _FIRST_NUMBER.match(text)
    if match and not (is_parameter and match[3]):
        return value_of(match[1]), "" if match[3] else match[2] or ""  # several words are other output
    first, _, unit = text.rpartition(" ")
    value = value_of(text)
    if isinstance(value, str) and not is_parameter and not isinstance(without := value_of(first), str):
        return without, unit
    return value, ""


def _parse_cells(text: str) -> tuple[Any, list[Pair]] | None:
    """The style of NVIDIA's speech models: `epoch 1 | iter 2/48 | loss 41.07 | 4154.18 frames/s`."""
    step: list[Any] = []
    pairs: list[Pair] = []
    for index, cell in enumerate(map(str.strip, text.split("|"))):
        if not (match := _CELL.fullmatch(cell)):
            if not index and cell:
                found = _step(cell, False)[0]
                step = found if isinstance(found, list) else [found]
            continue
        name, value, unit = (match[1] or "").strip(" :"), value_of(match[2]), match[3] or ""
        if not pairs and (name.lower() in _STEP_CELLS or not (name or unit)):
            step.append(value)
        elif name or unit:
            pairs.append((name or unit, value, unit))
    return (step, pairs) if pairs else None
