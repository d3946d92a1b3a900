"""Where records go. A backend is one file here, and its name below."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .background import Background as Background
    from .base import Backend as Backend
    from .base import Verbosity as Verbosity
    from .csv_files import CSVBackend as CSVBackend
    from .every_nth import EveryNth as EveryNth
    from .json_stream import JSONStreamBackend as JSONStreamBackend
    from .mlflow_run import MLflowBackend as MLflowBackend
    from .progress import ProgressBackend as ProgressBackend
    from .python_logging import LoggingBackend as LoggingBackend
    from .stdout import StdOutBackend as StdOutBackend
    from .tensorboard_events import TensorBoardBackend as TensorBoardBackend
    from .wandb_run import WandbBackend as WandbBackend

# Each is imported on first use, so that nobody pays for another's imports.
_HOMES = {
    "Backend": ".base",
    "Background": ".background",
    "CSVBackend": ".csv_files",
    "EveryNth": ".every_nth",
    "JSONStreamBackend": ".json_stream",
    "LoggingBackend": ".python_logging",
    "MLflowBackend": ".mlflow_run",
    "ProgressBackend": ".progress",
    "StdOutBackend": ".stdout",
    "TensorBoardBackend": ".tensorboard_events",
    "Verbosity": ".base",
    "WandbBackend": ".wandb_run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
