"""The 2019 DLLogger's stdout: `:::NVLOGv0.3.1 MODEL SECONDS (FILE:LINE) KEY: VALUE`, one value a line."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import cache
from itertools import count
from typing import Any, Callable, NamedTuple

import numpy as np

from ...records import keys
from ..dlll import parse_json
from ..log import EPOCH, LINE_BITS, NUMBER, SUMMARY, TRAINING, ParsedFile, RankRecords, level_of
from ..table import Array, Block, number
from .captured import PrintedReader
from .printed import value_of
from .printed_blocks import LOOSE_NUMBER, Unmatched, numbers

NAME = "NVLOG lines"

MARKER = re.compile(
    r":::(?:NVLOG|MLP)v(\d+\.\d+)[\d.]* .{0,100}? ?(\d{9,11}(?:\.\d+)?) \([^\n]{0,300}?:\d+\) "
)

_ITERATION = re.compile(r"iteration|(?:train_)?iter(?:ation)?_start|train_iteration")
_EPOCH = re.compile(r"epoch|train_epoch|(?:train_)?epoch_(?:start|stop)")
_ENDS = (keys.RUN_FINAL, "run_stop")


_FLOAT, _INTEGER, _OTHER = range(3)
#: In place of a level, for the values before any step.
_BEFORE = -1


class _Values(NamedTuple):
    """A row for each line. `key` counts the file's keys, and a value of the kind _OTHER is kept apart."""

    position: Array
    time: Array
    key: Array
    kind: Array
    number: Array


class Reader(PrintedReader):
    START = MARKER
    REMAINS = re.compile(r"\x00|:::(?:NVLOG|MLP)v")

    def __init__(self, contents: ParsedFile) -> None:
        super().__init__(contents)
        self._keys: defaultdict[bytes, int] = defaultdict(count().__next__)
        self._values: defaultdict[int, list[_Values]] = defaultdict(list)
        self._singles: defaultdict[int, list[tuple[int, float, int, int, float]]] = defaultdict(list)
        self._others: dict[int, Any] = {}

    def read_record(self, line: int, rank: int, start: re.Match[str], text: str, ends_file: bool) -> None:
        key, _, printed = text.strip().partition(": ")
        value = _value(printed, start[1])
        if printed or key in _ENDS:  # the other lines are messages
            position = self.contents.position(line)
            kind = _FLOAT if type(value) is float else _INTEGER if level_of(value) == NUMBER else _OTHER
            if kind == _OTHER:
                self._others[position], value = value, 0.0
            self._singles[rank].append((position, float(start[2]), self._keys[key.encode()], kind, value))

    def take_alike(
        self, lines: Unmatched, first_line: int, tag: str, start: re.Match[str], text: str
    ) -> Callable[[], None] | None:
        printed = text.partition(": ")[2]
        if not re.fullmatch(f'"?{LOOSE_NUMBER}"?', printed) or isinstance(_value(printed, start[1]), str):
            return None
        head, quote = re.escape(start.string[start.start() : start.start(2)]), '"' * printed.startswith('"')
        word = "[-./0-9A-Z_a-z]+"
        pattern = rf"{head}([0-9]{{9,11}}\.[0-9]+) \({word}:[0-9]+\) ({word}): {quote}{LOOSE_NUMBER}{quote}"
        indices, ranks, (times, names, texts) = lines.take(tag, pattern)
        if not len(indices):
            return None
        values, kinds = numbers(texts), np.full(len(texts), _FLOAT, np.int8)
        whole = np.flatnonzero(values == np.floor(values))
        kinds[[row for row in whole.tolist() if texts[row].lstrip(b"+-").isdigit()]] = _INTEGER
        if (abs(values[kinds == _INTEGER]) >= 2**53).any():
            raise ValueError("a float can't hold this integer")
        key = np.fromiter(map(self._keys.__getitem__, names), np.int32, len(names))
        batch = _Values((first_line + indices) << LINE_BITS, numbers(times), key, kinds, values)

        def add() -> None:
            for rank in np.unique(ranks).tolist():
                rows = ranks == rank if len(ranks) > 1 else slice(None)
                self._values[rank].append(_Values(*(each[rows] for each in batch)))

        return add

    def result(self) -> ParsedFile:
        """Later lines decide what an earlier value is, so all are arranged anew."""
        names = [key.decode() for key in self._keys]
        for rank in sorted({*self._values, *self._singles}):
            if singles := self._singles.pop(rank, None):
                types = (np.int64, np.float64, np.int32, np.int8, np.float64)
                self._values[rank].append(_Values(*map(np.array, zip(*singles), types)))
            values = _Values(*map(np.concatenate, zip(*self._values.pop(rank))))
            if (values.position[1:] < values.position[:-1]).any():
                order = values.position.argsort(kind="stable")
                values = _Values(*(each[order] for each in values))
            self._values[rank] = [values]
            self.contents.ranks[rank] = log = RankRecords(self.contents.is_partial)
            _arrange(values, names, self._others, log)
        return self.contents


def _value(printed: str, version: str) -> Any:
    """Up to 0.2 a value is JSON. From 0.3 it is its `str()`, as a JSON string."""
    if not printed.startswith(('"', "{", "[")):
        return {"true": True, "false": False, "null": None}.get(printed, value_of(printed))
    value = parse_json(printed)[0]
    return value_of(value) if isinstance(value, str) and version == "0.3" else value


def _arrange(values: _Values, names: list[str], others: dict[int, Any], log: RankRecords) -> None:
    """A value is of the iteration or epoch named last. Parameters come before, and results after."""

    def has_key(test: Callable[[str], object]) -> Array:
        found: Array = np.array([bool(test(name)) for name in names])[values.key]
        return found

    def value_at(row: int) -> Any:
        kind, value = values.kind[row], values.number.item(row)
        return (
            value if kind == _FLOAT else int(value) if kind == _INTEGER else others[values.position.item(row)]
        )

    @cache
    def varies(key: int) -> bool:
        return len({number(value_at(row)) for row in np.flatnonzero(values.key == key).tolist()} - {None}) > 1

    counts = values.kind == _INTEGER
    is_epoch, is_iteration = counts & has_key(_EPOCH.fullmatch), counts & has_key(_ITERATION.fullmatch)
    is_end = has_key(_ENDS.__contains__)
    for row in np.flatnonzero(is_end).tolist():
        log.add(values.position.item(row), values.time.item(row), keys.PARAMETER, {keys.RUN_FINAL: True})

    # The lines that name a step, each step's numbers after a row for the values before any, and each line's.
    is_mark = is_epoch | is_iteration | is_end
    marks = np.flatnonzero(is_mark)
    epochs = np.append(0, values.number[is_epoch])[is_epoch[marks].cumsum()]
    steps = np.vstack([[0, 0], np.column_stack([epochs, values.number[marks]])])
    levels = np.append(_BEFORE, np.where(is_end[marks], SUMMARY, np.where(is_epoch[marks], EPOCH, TRAINING)))
    owners = is_mark.cumsum(dtype=np.int32)
    level = levels.astype(np.int8)[owners]
    if len(counted := marks[~is_end[marks]]) > 1:
        late, is_once = slice(counted[-1], None), np.bincount(values.key[~is_mark], minlength=len(names)) == 1
        level[late][is_once[values.key[late]]] = SUMMARY

    is_parameter = has_key(lambda name: name in keys.HARDWARE or name == "args")
    is_plain = ~(is_mark | is_parameter) & (level >= EPOCH) & (values.kind != _OTHER)
    plain = np.flatnonzero(is_plain)
    groups = (values.key[plain] * 4 + values.kind[plain] * 2 + (level[plain] == EPOCH)).astype(
        np.min_scalar_type(4 * len(names))
    )
    sizes = np.bincount(groups)
    for rows in np.split(plain[groups.argsort(kind="stable")], sizes[sizes > 0].cumsum())[:-1]:
        length, column = int(level[rows[0]]), values.number[rows].astype(int if counts[rows[0]] else float)
        step = steps[:, :length].take(owners[rows], 0)
        block = Block(values.position[rows], values.time[rows], step, {names[values.key[rows[0]]]: column})
        log.add_block(length, block, None)

    seen: Counter[int] = Counter()
    for row in np.flatnonzero(~(is_mark | is_plain)).tolist():
        key, value = values.key.item(row), value_at(row)
        place: Any = steps[owners[row], : level[row]].tolist()
        if level[row] == _BEFORE:
            seen[key] += 1
            place = seen[key] if varies(key) else keys.PARAMETER
        data = value if names[key] == "args" and isinstance(value, dict) else {names[key]: value}
        log.add(
            values.position.item(row),
            values.time.item(row),
            keys.PARAMETER if is_parameter[row] else place,
            data,
        )
