"""Waits in the program's process for a framework to be imported.

Until then it loads no other library, since a program may first set variables that NumPy or TensorFlow read.
"""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from ..core.import_hooks import after_import, stand_in
from ..core.lifecycle import at_exit, has_crashed
from ..frameworks.versions import check_versions
from .profilers import Profilers, say
from .tracebacks import hide_our_frames

# `disable_v2_behavior()` gives Keras 2's models another base class.
_KERAS = ("keras", "tf_keras", *(f"{k}.engine.training_v1" for k in ("keras", "keras.src", "tf_keras.src")))


class Program:
    def __init__(self, options: dict[str, Any], dllogger_2019: bool, pid: int) -> None:
        """`pid` is the process that the command became. Others are its children."""
        self._profilers, self._folder, self._pid = Profilers(options), options["out_dir"], pid
        self._dllogger = "tf_perfhooks.nvlog" if dllogger_2019 else "tf_perfhooks.dllogger"
        self._has_tensorflow = False

    def watch(self) -> None:
        stand_in("dllogger", self._dllogger)
        after_import(("tensorflow", *_KERAS), self._attach)
        if os.getpid() == self._pid:
            at_exit(partial(self._say_if_nothing_was_found, self._log_sizes()))

    def _attach(self, module: ModuleType) -> None:
        hide_our_frames()
        with self._profilers.attaching():
            if module.__name__ != "tensorflow":
                from .keras_calls import attach_to_models

                attach_to_models(module, self._profilers)
            elif not self._has_tensorflow:
                self._has_tensorflow = True
                self._attach_to_tensorflow(module)

    def _attach_to_tensorflow(self, tf: ModuleType) -> None:
        check_versions()
        from .sessions import attach_to_sessions

        attach_to_sessions(tf, self._profilers)

    def _log_sizes(self) -> dict[str, int]:
        """A child process may do the training, and only the folder tells of that."""
        with suppress(OSError):
            files = [file for file in os.scandir(self._folder) if file.name.startswith("dllogger.")]
            return {file.name: file.stat().st_size for file in files}
        return {}

    def _say_if_nothing_was_found(self, sizes: dict[str, int]) -> None:
        if os.getpid() != self._pid or has_crashed() or self._log_sizes() != sizes:
            return
        from ..measure.live_run import has_runs
        from ..measure.ranks import current_rank

        if self._profilers.has_spoken or not current_rank().is_chief:
            return
        say(
            "the program has a profiler of its own, which was left alone."
            if has_runs()
            else "found nothing to profile: no Keras fit, evaluate or predict, Estimator, monitored session "
            "or TensorFlow training loop."
        )
