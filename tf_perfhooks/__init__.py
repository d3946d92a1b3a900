"""Throughput, losses and the reason a TensorFlow run is slow, in a DLLogger JSON log."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .analysis.run import Run as Run
    from .analysis.run import read_log as read_log
    from .core.errors import ProfilerWarning as ProfilerWarning
    from .frameworks.keras.callback import ProfilerCallback as ProfilerCallback
    from .frameworks.loop import profile_step as profile_step
    from .frameworks.marks import mark as mark
    from .frameworks.session.hook import ProfilerHook as ProfilerHook
    from .measure.profiler import Profiler as Profiler
    from .measure.tools.comm_logger import CommLogger as CommLogger
    from .measure.tools.run_folder import run_folder as run_folder
    from .measure.tools.timers import NamedTimer as NamedTimer
    from .measure.tools.timers import SimpleTimer as SimpleTimer

__version__ = "0.3.0"

# Each name is imported on first use, so that nobody pays for NumPy or TensorFlow without needing it.
_HOMES = {
    "CommLogger": ".measure.tools.comm_logger",
    "NamedTimer": ".measure.tools.timers",
    "Profiler": ".measure.profiler",
    "ProfilerCallback": ".frameworks.keras.callback",
    "ProfilerHook": ".frameworks.session.hook",
    "ProfilerWarning": ".core.errors",
    "Run": ".analysis.run",
    "SimpleTimer": ".measure.tools.timers",
    "mark": ".frameworks.marks",
    "profile_step": ".frameworks.loop",
    "read_log": ".analysis.run",
    "run_folder": ".measure.tools.run_folder",
}
_PACKAGES = ("backends", "dllogger", "nvlog", "records")


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES, "__version__"]
