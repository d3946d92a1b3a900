"""The 2019 API of NVIDIA's DLLogger, for its older examples: `from tf_perfhooks.nvlog import LOGGER`."""

from ..core.import_hooks import stand_in
from . import autologging, logger, tags
from .logger import *  # noqa: F403

__all__ = ["autologging", "logger", "tags"]
__all__ += logger.__all__


def install() -> None:
    """Has `import dllogger` give this package, where NVIDIA's is absent."""
    stand_in("dllogger", __name__)
