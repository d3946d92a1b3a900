"""MLflow, through its own client and from a thread of its own."""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import import_extra
from ..core.lifecycle import has_crashed
from ..core.masking import MASK, mask
from ..core.terminal import printable
from ..core.values import flattened, to_builtin
from ..records import RecordKind, keys, record_kind
from .background import RunBackend
from .base import Backend, CopiedAsSettings, Verbosity
from .steps import Axes, scalars

# MLflow's limits. A request may also take only 1 MB, which ten of the longest texts stay within.
_METRICS_AT_ONCE, _TEXTS_AT_ONCE, _LONGEST_KEY, _LONGEST_TEXT, _LAST_STEP = 1000, 10, 250, 6000, 2**63 - 1
_NOT_IN_KEYS = re.compile(r"[^\w./ -]")
#: Seconds between requests, and before the first new try after a failure.
_INTERVAL, _RETRY = 5.0, 60.0
#: How many values wait for a failing server. The oldest give way.
_KEPT_METRICS = 500_000


class MLflowBackend(RunBackend):
    """Joins the program's active run, or else starts one with these options."""

    # The client retries for minutes before it raises, so an outage would be reported twice.
    _FAILURE_TOPIC = "slow"
    _OPEN_STATE = (*RunBackend._OPEN_STATE, "_mlflow", "_joined")

    def __init__(
        self,
        verbosity: int = Verbosity.VERBOSE,
        *,
        tracking_uri: str | os.PathLike[str] | None = None,
        experiment: str | None = None,
        run_name: str | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        for name, value in (("experiment", experiment), ("run_name", run_name)):
            if not (value is None or isinstance(value, str)):
                raise TypeError(f"{name} must be a name, not {value!r}")
        uri = None if tracking_uri is None else os.fspath(tracking_uri)
        options = _NewRun(uri, experiment, run_name, mask(to_builtin(dict(tags or {}))))
        super().__init__(MLflowWriter(verbosity, options), patience=30)

    def _reset(self) -> None:
        self._mlflow: Any = import_extra("mlflow", "mlflow")
        self._joined: object = None
        super()._reset()

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        # MLflow keeps an active run for each thread, so the worker can't see the program's.
        if (run := self._mlflow.active_run()) is not self._joined and run is not None:
            self._joined = run
            self._outbox.put(("join", (self._mlflow.get_tracking_uri(), run.info.run_id)))
        super().log(timestamp, elapsedtime, step, data)


class _NewRun(NamedTuple):
    tracking_uri: str | None
    experiment: str | None
    name: str | None
    tags: Mapping[str, object]


class MLflowWriter(CopiedAsSettings, Backend):
    _OPEN_STATE = ("_run", "_parameters", "_next_request", "_pause")

    def __init__(self, verbosity: int, options: _NewRun) -> None:
        super().__init__(verbosity)
        self._options = options
        self._reset()

    def _reset(self) -> None:
        self._run = _Run(self._options, os.environ.get("MLFLOW_RUN_ID"))  # which `mlflow run` sets
        #: The profiler's first record, for each further run that is joined.
        self._parameters: Mapping[str, Any] = {}
        self._next_request = self._pause = 0.0

    def join(self, tracking_uri: str, run_id: str) -> None:
        """Turns to the program's run, also from one that the backend has started."""
        if run_id != self._run.id:
            try:
                self.close()
            finally:
                self._run = _Run(self._options._replace(tracking_uri=tracking_uri), run_id)

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        kind = record_kind(step, data)
        if self._run.has_ended and kind is not RecordKind.SUMMARY:
            self._run = _Run(self._options, None)
        if kind is RecordKind.PARAMETERS and keys.RUN_INIT in data:
            self._parameters = data
        elif self._run.is_empty:
            self._run.add(0, keys.PARAMETER, self._parameters)
        self._run.add(int(timestamp.timestamp() * 1000), step, data)
        is_full = len(self._run.metrics) >= _METRICS_AT_ONCE and not self._pause
        if is_full or monotonic() >= self._next_request:
            self._send()

    def flush(self) -> None:
        if not self._pause or monotonic() >= self._next_request:
            self._send()

    def close(self) -> None:
        """Ends a run that this process's backend started. One that it joined is the program's."""
        try:
            self._send()
        finally:
            if (run := self._run).started_by == os.getpid() and not run.has_ended:
                run.has_ended = True
                has_failed = has_crashed() or run.lacks_summary
                run.client.set_terminated(run.id, "FAILED" if has_failed else "FINISHED")

    def _send(self) -> None:
        try:
            self._run.send()
            self._pause = 0.0
        except Exception:
            self._pause = min(2 * self._pause or _RETRY, 15 * _RETRY)
            raise
        finally:
            self._next_request = monotonic() + (self._pause or _INTERVAL)


class _Run:
    """One MLflow run, and what waits to be sent to it. Only `send` needs the server."""

    def __init__(self, options: _NewRun, joined_id: str | None) -> None:
        self.id, self._is_joined, self._options = joined_id, bool(joined_id), options
        self.client: Any = None
        self.is_empty = True
        self.started_by: int | None = None
        #: Whether the backend has ended it. It still takes a result that is logged late.
        self.has_ended = False
        #: Whether the profiler has begun steps that have not come to a clean end.
        self.lacks_summary = False
        #: The key, value, milliseconds and step of each.
        self.metrics: deque[tuple[str, float, int, int]] = deque(maxlen=_KEPT_METRICS)
        self._parameters: deque[tuple[str, str]] = deque(maxlen=_KEPT_METRICS)
        self._tags: deque[tuple[str, str]] = deque(maxlen=_KEPT_METRICS)
        self._axes, self._metric_keys = Axes(), _Keys()

    def add(self, milliseconds: int, step: Any, data: Mapping[str, Any]) -> None:
        kind, self.is_empty = record_kind(step, data), False
        if kind is RecordKind.PARAMETERS:
            self._parameters.extend(self._named_parameters(data))
        elif kind not in (RecordKind.BOOKKEEPING, RecordKind.HISTOGRAM):
            _, position, numbers = self._axes.place(kind, step, data)
            position = max(min(position, _LAST_STEP), -_LAST_STEP)
            for name, number in numbers.items():
                if type(number) is float or abs(number) <= sys.float_info.max:
                    self.metrics.append((self._metric_keys[name], float(number), milliseconds, position))
        if kind is RecordKind.BOOKKEEPING:
            self.lacks_summary = keys.SEGMENT_INIT in data or (
                self.lacks_summary and keys.RUN_FINAL not in data
            )
        elif kind is RecordKind.SUMMARY:
            plotted = scalars(data)
            for name, value in data.items():
                if value is not None and str(name) not in plotted:
                    self._tags.append((_valid(f"summary.{name}".replace("/", ".")), _text(to_builtin(value))))

    def send(self) -> None:
        """A batch that fails is given up, since it may be the cause. The rest go on waiting."""
        if not (self.metrics or self._parameters or self._tags):
            return
        mlflow = sys.modules["mlflow"]
        self.client = self.client or mlflow.MlflowClient(self._options.tracking_uri)
        if not self.id:
            tags = {_valid(str(name)): _text(value) for name, value in self._options.tags.items()}
            run = self.client.create_run(self._experiment_id(), tags=tags, run_name=self._options.name)
            self.id, self.started_by = run.info.run_id, os.getpid()
        if self._parameters:
            self._leave_set_parameters(dict(self.client.get_run(self.id).data.params))
        for argument, kind, waiting, most in (
            ("params", mlflow.entities.Param, self._parameters, _TEXTS_AT_ONCE),
            ("tags", mlflow.entities.RunTag, self._tags, 1),
            ("metrics", mlflow.entities.Metric, self.metrics, _METRICS_AT_ONCE),
        ):
            while batch := [kind(*waiting.popleft()) for _ in range(min(most, len(waiting)))]:
                self.client.log_batch(self.id, synchronous=True, **{argument: batch})

    def _experiment_id(self) -> str:
        uri, name = self._options.tracking_uri, self._options.experiment
        # Only this private function knows what the program has given to `mlflow.set_experiment`.
        programs = getattr(sys.modules["mlflow"].tracking.fluent, "_get_experiment_id", None)
        if programs and not (uri or name):
            return str(programs() or 0)
        if not (name := name or os.environ.get("MLFLOW_EXPERIMENT_NAME")):
            return os.environ.get("MLFLOW_EXPERIMENT_ID", "0")
        found = self.client.get_experiment_by_name(name)
        return str(found.experiment_id if found else self.client.create_experiment(name))

    def _named_parameters(self, data: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        """The program's `log_param` would raise for a key that we have set to another text."""
        for key, given in data.items():
            for name, value in flattened({str(key): to_builtin(given)}).items():
                is_ours = keys.RUN_INIT in data and key in keys.HEADER
                if not (is_ours and value is None):
                    prefix = (
                        "perfhooks."
                        if is_ours or (self._is_joined and _may_be_spelled_otherwise(value))
                        else ""
                    )
                    yield _valid(prefix + name.replace("/", ".")), _text(value)

    def _leave_set_parameters(self, known: dict[str, str]) -> None:
        """A parameter can't be changed, so another value gets a numbered key."""
        for _ in range(len(self._parameters)):
            name, text = self._parameters.popleft()
            key = next(key for key in _numbered(name) if known.get(key, text) == text)
            if key not in known:
                known[key] = text
                self._parameters.append((key, text))


class _Keys(dict[str, str]):
    """A key of its own for each metric. A file store makes paths of keys, so none is another's folder."""

    def __init__(self) -> None:
        self._files: set[str] = set()
        self._folders: set[str] = set()

    def __missing__(self, name: str) -> str:
        valid = _valid(name)
        folders = {valid[:index] for index, character in enumerate(valid) if character == "/"}
        if folders & self._files:
            valid, folders = valid.replace("/", "."), set()
        self._folders |= folders
        self[name] = key = next(
            k for k in _numbered(valid) if k not in self._files and k not in self._folders
        )
        self._files.add(key)
        return key


def _may_be_spelled_otherwise(value: object) -> bool:
    """Whether `str` of what the program gave may differ: of a tuple, a secret or an `np.float32`."""
    if type(value) is float and abs(value) < 1e38:
        return float(narrow := np.float32(value)) == value and str(narrow) != str(value)
    return isinstance(value, list) or MASK in str(value) or _text(value) != str(value)


def _valid(name: str) -> str:
    """A key that MLflow takes, with room for a number. It must read as a plain relative path."""
    short = _NOT_IN_KEYS.sub("_", name).encode()[: _LONGEST_KEY - 10].decode(errors="ignore")
    path = "/".join(re.sub(r"^\.+|^$", "_", part) for part in short.split("/"))
    return path[: _LONGEST_KEY - 10].rstrip("/")


def _numbered(key: str) -> Iterator[str]:
    return (f"{key}_{number}" if number > 1 else key for number in count(1))


def _text(value: object) -> str:
    return printable(str(value), keep="\n\t").encode(errors="backslashreplace").decode()[:_LONGEST_TEXT]
