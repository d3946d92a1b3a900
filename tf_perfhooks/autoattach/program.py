"""Waits in the program's process for a framework to be imported.

Until then it loads no other library, since a program may first set variables that NumPy or TensorFlow read.
"""

from __future__ import annotations

import os
import sys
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
_HAS_ITS_OWN = "the program has a profiler of its own, which was left alone."
_NOTHING = (
    "found nothing to profile: no Keras fit, evaluate or predict, Estimator, monitored session "
    "or TensorFlow training loop."
)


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
            at_exit(partial(self._explain_no_log, self._log_sizes()))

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
        from ..frameworks import private
        from ..frameworks.loop import watch_loops
        from ..measure.profiler import Profiler
        from .sessions import attach_to_sessions

        attach_to_sessions(tf, self._profilers)
        private.hide_in_error_messages(os.path.dirname(os.path.dirname(__file__)) + os.sep)
        loops = watch_loops(partial(self._profilers.new, Profiler, histograms_every=None))
        at_exit(lambda: loops.close(not has_crashed()))

    def _log_sizes(self) -> dict[str, int]:
        """A child process may do the training, and only the folder tells of that."""
        with suppress(OSError):
            files = [file for file in os.scandir(self._folder) if file.name.startswith("dllogger.")]
            return {file.name: file.stat().st_size for file in files}
        return {}

    def _explain_no_log(self, sizes: dict[str, int]) -> None:
        """At exit. A death before training is logged, or an earlier launch's run would pass for this one."""
        # After Ctrl-C, an import could make Python forget to end by that signal.
        if os.getpid() != self._pid or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            return
        from ..measure.live_run import has_runs
        from ..measure.ranks import current_rank
        from ..records.keys import log_file_name

        rank = current_rank()
        name = log_file_name(rank.role or rank.rank)
        if self._log_sizes().get(name) != sizes.get(name):
            return
        if has_crashed():
            if not has_runs():
                self._log_death(sys.last_value)
        elif rank.is_chief and not self._profilers.has_spoken:
            say(_HAS_ITS_OWN if has_runs() else _NOTHING)

    def _log_death(self, error: Any) -> None:
        with suppress(Exception):  # the traceback is to be the last word
            from ..measure.profiler import Profiler

            self._profilers.new(Profiler, histograms_every=None)._engine.record_failure(error)
