"""Weights & Biases, through its own client and from a thread of its own."""

from __future__ import annotations

import inspect
import os
import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from datetime import datetime
from http.client import HTTPException
from typing import Any

from ..core.errors import import_extra, warn
from ..core.lifecycle import exit_first, has_crashed
from ..core.masking import mask_text
from ..core.values import to_builtin
from ..records.kinds import RecordKind, record_kind
from .background import RunBackend
from .base import Backend, CopiedAsSettings, Verbosity
from .steps import STEP_AXIS, Axes

_CONNECT_SECONDS = 5
# The client would upload the command line with any secrets in it, and reroute stdout under the program.
_SETTINGS = {"x_disable_meta": True, "console": "off", "init_timeout": 30}


class WandbBackend(RunBackend):
    """Joins the run that the program has started, or else starts one with `wandb.init(**init)`."""

    def __init__(self, verbosity: int = Verbosity.VERBOSE, **init: Any) -> None:
        super().__init__(WandbWriter(verbosity, init), patience=60)


class WandbWriter(CopiedAsSettings, Backend):
    _OPEN_STATE = ("_wandb", "_axes", "_run", "_failure", "_started_by", "_curves")

    def __init__(self, verbosity: int, init: dict[str, Any]) -> None:
        super().__init__(verbosity)
        self._reset()
        inspect.signature(self._wandb.init).bind(**init)
        settings = init.pop("settings", None) or {}
        if not isinstance(settings, Mapping):
            settings = settings.model_dump(include=settings.model_fields_set)
        self._init = {"reinit": "create_new", **init, "settings": {**_SETTINGS, **settings}}

    def _reset(self) -> None:
        self._wandb: Any = import_extra("wandb", "wandb")
        self._axes = Axes()
        self._run: Any = None
        self._failure: Exception | None = None
        self._started_by: int | None = None
        self._curves: set[str] = set()

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        kind = record_kind(step, data)
        if kind is RecordKind.BOOKKEEPING:
            return
        run = self._current_run()
        if kind is RecordKind.PARAMETERS:
            run.config.update(_named(data), allow_val_change=True)
        elif kind is RecordKind.SUMMARY:
            run.summary.update(_named(data))
        else:
            axis, position, numbers = self._axes.place(kind, step, data)
            self._plot(
                run, axis, position, self._histograms(data) if kind is RecordKind.HISTOGRAM else numbers
            )

    def close(self) -> None:
        """Finishes a run that this process's backend started. One that it joined is the program's."""
        run, started_by, self._run, self._started_by = self._run, self._started_by, None, None
        if started_by == os.getpid():
            run.finish(exit_code=int(has_crashed()))

    def _plot(self, run: Any, axis: str, position: int, values: Mapping[str, Any]) -> None:
        """Plots against an axis of our own: W&B drops a row whose `step=` is behind any that it has seen."""
        row = {f"user_{key}" if key == axis else key: value for key, value in values.items()}
        _define_curves(run, row, axis, self._curves)
        if row:
            run.log({**row, axis: position})

    def _histograms(self, data: Mapping[str, Any]) -> dict[str, object]:
        return {
            f"histogram/{name}": self._wandb.Histogram(np_histogram=(bins["counts"], bins["edges"]))
            for name, bins in data["histograms"].items()
            if bins["counts"]
        }

    def _current_run(self) -> Any:
        users = self._wandb.run
        if self._started_by is None and users is not None and users is not self._run:
            self._run, self._curves = users, set()
            if not isinstance(users.log, _KeepingLog):
                self._wandb.log = users.log = _KeepingLog(users)
            exit_first()
        elif self._run is None:
            if self._failure:  # starting takes too long to try again for every record
                raise self._failure.with_traceback(None)
            try:
                self._run, self._curves, self._started_by = self._start_run(), set(), os.getpid()
            except Exception as error:
                self._failure = error
                raise
            exit_first()
        return self._run

    def _start_run(self) -> Any:
        settings = {**vars(self._wandb.setup().settings), **self._init["settings"]}
        if (self._init.get("mode") or settings["mode"]) in ("offline", "dryrun", "disabled"):
            return self._wandb.init(**self._init)
        try:
            if not (settings["api_key"] or self._is_logged_in()):
                raise PermissionError("nobody is logged in; `wandb login` does that")
            _knock(settings["base_url"])
            return self._wandb.init(**self._init)
        except (OSError, HTTPException, self._wandb.Error) as error:
            run = self._wandb.init(**{**self._init, "mode": "offline"})
            warn(
                mask_text(f"can't connect to Weights & Biases at {settings['base_url']}: {error}. ")
                + f"The run is kept offline; upload it with `wandb sync {os.path.dirname(run.dir)}`."
            )
            return run

    def _is_logged_in(self) -> bool:
        """Finds out without the prompt that `wandb.init` would put into the middle of training."""
        if "prompt" in inspect.signature(self._wandb.login).parameters:
            return bool(self._wandb.login(prompt=False, verify=False))
        return bool(self._wandb.api.api_key or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"))


class _KeepingLog:
    """The `log` of a joined run. Our rows advance W&B's step, so it would drop any with `step=`."""

    def __init__(self, run: Any) -> None:
        self._run, self._log = run, run.log
        self._curves: set[str] = set()

    def __call__(self, data: dict[str, object], step: int | None = None, commit: bool | None = None) -> None:
        if step is None:
            self._log(data, commit=commit)
        else:
            self._log({STEP_AXIS: step, **data})
            _define_curves(self._run, data, STEP_AXIS, self._curves)


def _define_curves(run: Any, row: Mapping[str, Any], axis: str, defined: set[str]) -> None:
    for name in row.keys() - defined - {axis}:
        defined.add(name)
        if name and "*" not in name:  # which W&B would refuse, or take for a pattern
            run.define_metric(name, step_metric=axis)


def _named(data: Mapping[str, Any]) -> dict[str, object]:
    return {str(key): to_builtin(value) for key, value in data.items()}


def _knock(url: str) -> None:
    """Raises if nothing answers there. The client would go on trying for minutes."""
    try:
        urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=_CONNECT_SECONDS).close()
    except urllib.error.HTTPError as error:
        if error.code in (502, 503, 504):  # only a gateway answered
            raise
    except urllib.error.URLError as error:
        if not isinstance(error.reason, ssl.SSLError):  # the client may trust other certificates
            raise
