"""A drop-in for NVIDIA's DLLogger 1.x: `from tf_perfhooks import dllogger`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from ..core.import_hooks import stand_in
from . import logger
from .logger import *  # noqa: F403
from .logger import Logger, Verbosity

__all__ = ["GLOBAL_LOGGER", "DLLLoggerAlreadyInitialized", "DLLoggerNotInitialized"]
__all__ += ["flush", "init", "log", "metadata"]
__all__ += logger.__all__


class DLLoggerNotInitialized(Exception):
    """The global logger was used before `init`."""


class DLLLoggerAlreadyInitialized(Exception):
    """`init` was called twice."""


class NotInitializedObject:
    """Stands in for the global logger until `init`."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # introspection is no use of the logger
            raise AttributeError(name)
        raise DLLoggerNotInitialized(f"call dllogger.init(backends) before dllogger.{name}")


GLOBAL_LOGGER: Any = NotInitializedObject()


def init(backends: list[Any]) -> None:
    global GLOBAL_LOGGER
    if isinstance(GLOBAL_LOGGER, Logger):
        raise DLLLoggerAlreadyInitialized("dllogger.init was called before in this process")
    GLOBAL_LOGGER = Logger(backends)


def log(step: Any, data: Mapping[str, Any], verbosity: int = Verbosity.DEFAULT) -> None:
    GLOBAL_LOGGER.log(step, data, verbosity)


def metadata(metric: str, metadata: Mapping[str, Any]) -> None:
    GLOBAL_LOGGER.metadata(metric, metadata)


def flush() -> None:
    GLOBAL_LOGGER.flush()


def install() -> None:
    """Has `import dllogger` give this package, where NVIDIA's is absent."""
    stand_in("dllogger", __name__)
