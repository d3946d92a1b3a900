"""The 2019 API of NVIDIA's DLLogger, for its older examples: `from tf_perfhooks.nvlog import LOGGER`."""

from . import autologging, logger, tags
from .logger import *  # noqa: F403

__all__ = ["autologging", "logger", "tags"]
__all__ += logger.__all__
