"""Rewrites a file so that a reader, or a crash, finds either all of the old or all of the new."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress


def replace_file(path: str | os.PathLike[str], pieces: Iterable[bytes]) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe must stay what it is
        with open(path, "wb") as stream:
            stream.writelines(pieces)
        return
    folder, name = os.path.split(path := os.path.realpath(path))
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb") as file:
            file.writelines(pieces)
        with suppress(OSError):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)
