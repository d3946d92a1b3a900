"""Refuses a TensorFlow or Keras that is too old, before training. It imports neither."""

from __future__ import annotations

import re
import sys


class UnsupportedVersion(RuntimeError):
    """Its message says what to install."""


def check_versions(model: object = None) -> None:
    """Checks TensorFlow if it is loaded, and Keras 3 if `model` is one of its models."""
    _check("tensorflow", "TensorFlow", since=(0, 0), oldest=(2, 8))
    if any(kind.__module__.startswith("keras.") for kind in type(model).__mro__):
        _check("keras", "Keras", since=(3, 0), oldest=(3, 3))  # Keras 2 comes with its TensorFlow


def _check(package: str, title: str, since: tuple[int, int], oldest: tuple[int, int]) -> None:
    version = str(getattr(sys.modules.get(package), "__version__", ""))
    if (found := re.match(r"(\d+)\.(\d+)", version)) and since <= (int(found[1]), int(found[2])) < oldest:
        needed = ".".join(map(str, oldest))
        raise UnsupportedVersion(
            f"tf_perfhooks needs {title} {needed} or later, and this is {title} {version}. "
            f'Upgrade it with `pip install "{package}>={needed}"`.'
        )
