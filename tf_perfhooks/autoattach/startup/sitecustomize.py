"""Python imports this as it starts, in a program under `perfhooks run` and in the program's children.

A child may be any other Python, which is left alone.
"""

import os
import sys


def _start(folder):  # type: (str) -> None
    import json

    request = json.loads(os.environ.get("PERFHOOKS_RUN", "{}"))
    if request.pop("python", None) == sys.prefix and "tf_perfhooks.autoattach.program" not in sys.modules:
        from importlib import import_module

        # The command's own copy of the package, even if only its working folder had that on the path.
        sys.path.insert(0, os.path.normpath(os.path.join(folder, "..", "..", "..")))
        try:
            import_module("tf_perfhooks")
        finally:
            del sys.path[0]
        import_module("tf_perfhooks.autoattach.program").Program(**request).watch()


if __name__ == "sitecustomize":
    _folder, _this = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    try:
        _start(_folder)
    finally:
        try:
            __import__("sitecustomize")  # the one that this one hides
        except ImportError:
            sys.modules[__name__] = _this
