"""The profiler's stdout: a line every few steps, or every epoch beside Keras's own, for a person to watch."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from ..core.shortening import LINE_LIMIT, Shortener
from ..core.stats import rate
from ..core.terminal import print_to_stderr, printable
from ..records import RecordKind, Step, keys, record_kind
from ..records.bookkeeping import RunHeader, SegmentInit, read_bookkeeping
from ..records.step import job_samples
from .base import Backend, CopiedAsSettings, Verbosity
from .stdout import STDOUT, print_line

_QUIET_ENDINGS = ("step_time_p90", "step_time_p95", "step_time_mean", "measured_steps")
_OFF_SCREEN = re.compile(r"world_size|(eval_|predict_)?(steps|step_time_p\d+)|.*_non_finite(_step)?")
_NON_FINITE = "_first_non_finite_step"
_TERMINAL_WIDTH = 80
_TRAIN = RecordKind.TRAIN


class _Window:
    """The steps of one mode since its last line."""

    def __init__(self, segment: SegmentInit) -> None:
        self.segment, self.prefix = segment, keys.PREFIXES[segment.mode]
        self.samples_key, self.time_key = self.prefix + keys.SAMPLES, self.prefix + keys.STEP_TIME
        self.steps = self.warmup_steps = self.measured_steps = 0
        self.samples = self.seconds = self.measured_seconds = 0.0

    def throughput(self, summary: Mapping[str, Any]) -> dict[str, float]:
        """The mode's one rate in a summary: steps where samples weren't counted, and none in warm-up."""
        names = (self.prefix + keys.average_rate_key(unit) for unit in (self.segment.unit, "steps"))
        return next(({name: summary[name]} for name in names if summary.get(name)), {})

    def line(self, step: Step) -> dict[str, object]:
        """The step's metrics, the rate since the line before, and how far the segment has come."""
        segment = self.segment
        line = step.metrics | {
            keys.SECTION_PREFIX + name: time for name, time in (step.sections or {}).items()
        }
        if self.steps:
            samples = job_samples(self.samples, segment.mode, segment.world_size)
            line[keys.rate_key(segment.unit if samples else "steps")] = rate(
                samples or self.steps, self.seconds
            )
        line = {self.prefix + key: value for key, value in line.items()}
        if not self.steps:
            line[keys.WARMUP] = True
        self.measured_steps += self.steps
        self.measured_seconds += self.seconds
        self.steps, self.samples, self.seconds = 0, 0.0, 0.0
        done, total = self.warmup_steps + self.measured_steps, segment.total_steps
        if total and done <= total:
            line["progress"] = 100 * done // total
            if self.measured_steps:
                left = (total - done) * self.measured_seconds / self.measured_steps
                line["time_left"] = timedelta(seconds=round(left))
        return line


class _Printer:
    """Prints DLLogger's lines, with numbers rounded and columns that line up."""

    def __init__(self, stderr: bool, is_quiet: bool) -> None:
        self._stderr, self._is_quiet = stderr, is_quiet
        self.units, self.step_width, self.is_beside_bar = {"progress": "%"}, 0, False
        self._widths: dict[str, int] = {}
        self._shortener = Shortener("stdout")

    def print(self, timestamp: datetime, step: Any, data: Mapping[str, Any]) -> None:
        data = {key: value for key, value in data.items() if value is not None}
        if self._is_quiet or not data:
            return
        step_width = self.step_width if record_kind(step, data) is _TRAIN else 0
        time = timestamp.isoformat(" ", "seconds" if self.is_beside_bar else "microseconds")
        words = [f"DLL {time} -", str(step).ljust(step_width)]
        for metric, value in data.items():
            unit = self.units.get(metric, "s" if "step_time_" in metric else "")
            if type(value) is not float:
                if len(text := str(value)) > LINE_LIMIT // len(data):
                    text = self._shortener.fit(text, 1000)
            elif metric == keys.LEARNING_RATE:
                text = f"{value:.4g}"
            elif unit.endswith("/s") or 1e4 <= abs(value) < 1e9:
                text = f"{value:.2f}"
            else:
                text = f"{value:.4f}" if 0.01 <= abs(value) < 1e4 or not value else f"{value:.3e}"
            if len(text) > self._widths.get(metric, -1):  # room for one more digit, so columns seldom shift
                self._widths[metric] = max(len(text) + 1, 3)
            words.append(f"{metric} : {text.rjust(self._widths[metric])} {unit}")
        if self.is_beside_bar and len(" ".join(words)) > _TERMINAL_WIDTH and unit.endswith("/s"):
            words[-1] = words[-1].removesuffix(unit)  # the rate's name has it too
        self.say(_joined(words, self.columns()), step, data)

    def columns(self) -> int:
        """The width of the terminal, or 0 if the lines go elsewhere."""
        try:
            return os.get_terminal_size((sys.stderr if self._stderr else sys.stdout).fileno()).columns
        except Exception:
            return 0

    def say(self, line: str, step: Any = None, data: Mapping[str, Any] | None = None) -> None:
        if self._stderr:
            print_to_stderr(printable(line))
        else:
            print_line(printable(line), step, data)


class ProgressBackend(CopiedAsSettings, Backend):
    """Prints every `log_every`th step with the rate since the line before, and the summaries in short.

    Where Keras shows its own progress, it prints only the throughput, after each epoch and at the end.
    With `log_every=None` it prints only a run's last line.
    It is the profiler's default. Put it in `backends=` to keep it beside others.
    """

    inline = True
    _OPEN_STATE = ("_printer", "_windows", "_training", "_outermost", "_header", "_shown")
    #: The profiler sets this to its `out_dir`, for the command that ends a run.
    log_folder: str | None = None

    def __init__(self, log_every: int | None = 10, *, stderr: bool = False) -> None:
        self._stderr = stderr
        super().__init__(Verbosity.DEFAULT)
        self._log_every = log_every
        self._reset()

    def _reset(self) -> None:
        self._printer = _Printer(self._stderr, is_quiet=not self._log_every)
        self._windows: dict[str, _Window] = {}
        self._training: _Window | None = None
        #: The segment that the next summary ends. Evaluations may run inside it.
        self._outermost: _Window | None = None
        self._header: RunHeader | None = None
        self._shown: Mapping[str, Any] = {}

    def metadata(
        self, timestamp: datetime, elapsedtime: float, metric: str, metadata: Mapping[str, Any]
    ) -> None:
        self._printer.units[metric] = metadata.get("unit") or ""

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        kind = record_kind(step, data)
        if window := self._training if kind is _TRAIN else self._windows.get(kind.value):
            if self._printer.is_beside_bar or not self._log_every:
                return
            if keys.WARMUP in data:
                window.warmup_steps += 1
            else:  # decoding every step would cost more than writing it
                window.steps += 1
                window.samples += data[window.samples_key] or 0
                window.seconds += data[window.time_key]
            if not step[-1] % self._log_every and (decoded := Step.from_record(step, data)):
                self._printer.print(timestamp, step, window.line(decoded))
        elif kind in (RecordKind.PARAMETERS, RecordKind.BOOKKEEPING):
            record = read_bookkeeping(data)
            if isinstance(record, SegmentInit):
                self._start_segment(timestamp, record)
            elif isinstance(record, RunHeader):
                self._header = record
        elif kind is RecordKind.SUMMARY:
            self._print_summary(timestamp, data)
        elif kind is RecordKind.EPOCH and self._printer.is_beside_bar and self._training:
            self._printer.print(timestamp, step, self._training.throughput(data) or {keys.WARMUP: True})
        elif kind not in (RecordKind.SYSTEM, RecordKind.HISTOGRAM):
            self._printer.print(timestamp, step, self._for_the_screen(self._in_short(data)))

    def flush(self) -> None:
        self._outermost = None  # a segment that an exception has ended gets no summary, only this
        STDOUT.flush()

    def _start_segment(self, timestamp: datetime, segment: SegmentInit) -> None:
        self._windows[segment.mode] = window = _Window(segment)
        if segment.mode == keys.TRAIN or not (self._training and self._outermost is self._training):
            self._outermost, self._printer.is_beside_bar = window, segment.progress_bar
        header, self._header = self._header, None
        if header and not self._printer.is_beside_bar:
            self._printer.print(timestamp, keys.PARAMETER, _introduction(header))
        if segment.mode == keys.TRAIN:
            self._training, self._shown = window, {}
            self._printer.step_width = len(str((0, segment.total_steps or 9999)))

    def _print_summary(self, timestamp: datetime, summary: Mapping[str, Any]) -> None:
        printer, ended, self._outermost = self._printer, self._outermost, None
        throughput = ended.throughput(summary) if ended else {}
        news = {key: value for key, value in self._in_short(summary).items() if self._is_news(key, value)}
        non_finite = {key.removesuffix(_NON_FINITE): news[key] for key in news if key.endswith(_NON_FINITE)}
        if printer.is_beside_bar:  # Keras has shown the metrics, which leaves the user's own results
            news = throughput | {key: news[key] for key in news if key not in printer.units}
        printer.print(timestamp, (), self._for_the_screen(news))
        for name, step in non_finite.items():
            printer.say(f"{name} was NaN or infinite, first at step {step}.")
        # An evaluation after training, or a `predict` in a loop, would only repeat the command.
        if ended and self.log_folder and (ended is self._training or not self._shown):
            speed = "".join(f"{value:.2f} {printer.units.get(key)}. " for key, value in throughput.items())
            printer.say(f"{speed}For details, run: perfhooks summary {_for_the_shell(self.log_folder)}")
        self._shown, printer.is_beside_bar = summary, False

    def _for_the_screen(self, summary: dict[str, object]) -> dict[str, object]:
        """A file or a pipe gets more of a summary than a person who is watching needs."""
        if not (self._printer.is_beside_bar or self._printer.columns()):
            return summary
        return {key: value for key, value in summary.items() if not _OFF_SCREEN.fullmatch(key)}

    def _is_news(self, key: str, value: Any) -> bool:
        """A summary repeats earlier ones, and holds the modes that other profilers of the run have shown."""
        if key in self._shown and self._shown[key] == value:
            return False
        for mode in (keys.EVAL, keys.PREDICT):
            if key.startswith(keys.PREFIXES[mode]):
                return mode in self._windows
        return keys.TRAIN in self._windows or not (key.startswith(("average_", "step")) or key == "loss")

    def _in_short(self, data: Mapping[str, Any]) -> dict[str, object]:
        spare = {
            window.prefix + keys.average_rate_key("steps")
            for window in self._windows.values()
            if data.get(window.prefix + keys.average_rate_key(window.segment.unit))
        }
        return {key: value for key, value in data.items() if key not in spare and not _is_detail(key, data)}


def _joined(words: list[str], columns: int) -> str:
    """Pads so that a terminal wraps between metrics. It stays one line, for whoever captures it."""
    line = words[0]
    for word in words[1:]:
        room = -len(line) % columns if columns else len(word) + 1
        line += " " * (room + 2 if room <= len(word.rstrip()) < columns - 2 else 1) + word
    return line


def _for_the_shell(folder: str) -> str:
    with suppress(OSError, ValueError):  # it is not under the working directory
        folder = str(Path(folder).relative_to(os.getcwd()))
    return shlex.quote(f"./{folder}" if folder.startswith("-") else folder)


def _is_detail(key: str, summary: Mapping[str, Any]) -> bool:
    name, _, ending = key.rpartition("_")
    is_system_figure = ending in ("mean", "peak") and f"{name}_mean" in summary and f"{name}_peak" in summary
    return is_system_figure or key.endswith(_QUIET_ENDINGS)


def _gpus(info: Mapping[str, Any]) -> str | None:
    """This rank's GPUs or, where those can't be told, the host's."""
    names, usable = info.get("name"), info.get("usable")
    if names and usable is None:
        return f"host has {len(names)} x {names[0]}"
    return f"{len(usable)} x {names[usable[0]]}" if names and usable else None


def _introduction(header: RunHeader) -> dict[str, object]:
    line = {
        "model_name": header.model_name,
        "world_size": header.world_size,
        "cpu": header.hardware["cpu_info"].get("name"),
        "gpu": _gpus(header.hardware["gpu_info"]),
    }
    return {key: value for key, value in line.items() if value}
