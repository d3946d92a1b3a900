"""Replaces this process with the program's own Python, which finds `startup/sitecustomize.py` on its path.

So nothing of the command is left in the program: no frame, stream, argument or loaded library.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from ..core.errors import InputError, WrongArgument
from ..frameworks.keras.callback import ProfilerCallback
from ..measure.rank_writer import Outputs, writable_folder
from ..measure.ranks import current_rank


def check_script(script: str) -> None:
    if script != "-" and not os.path.exists(script):
        hint = ". In your command, put `perfhooks run` where `python` was." if shutil.which(script) else ""
        raise InputError(f"{script}: no such script{hint}")


def check_module(module: str) -> None:
    """Looks only for the outermost package, since looking inside it would run it."""
    package = module.partition(".")[0]
    if not (package and (PathFinder.find_spec(package, [os.getcwd()]) or find_spec(package))):
        raise InputError(f"{module}: no such module")


def launch(words: list[str], out_dir: str, options: dict[str, Any], *, dllogger_2019: bool) -> NoReturn:
    """Runs `python WORDS`. `options` are the profiler's, and a wrong one raises."""
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise InputError("run needs PYTHONPATH and `site`, so Python can't have -E, -I or -S")
    try:
        ProfilerCallback(None, **options)
        options = {**options, "out_dir": writable_folder(out_dir)}
        Outputs(options["out_dir"], [], None).writer(current_rank())  # checks this rank's file
    except ValueError as error:
        raise InputError(str(error)) from None
    except WrongArgument as wrong:
        raise wrong.error from None
    request = {"options": options, "dllogger_2019": dllogger_2019, "pid": os.getpid(), "python": sys.prefix}
    path = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    added = {"PERFHOOKS_RUN": json.dumps(request), "PYTHONPATH": os.pathsep.join(filter(None, path))}
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.__stdout__, "write_through", False):
        flags.append("-u")
    os.execve(sys.executable, [sys.executable, *flags, *words], {**os.environ, **added})
