"""Acts on a module when the program imports it, and not before."""

from __future__ import annotations

import sys
from collections.abc import Collection
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable


def after_import(names: Collection[str], action: Callable[[ModuleType], None]) -> None:
    """Calls `action` with each of these modules once it has run, or now if it is loaded."""
    sys.meta_path.insert(0, _Watcher(names, action))
    for name in names:
        if module := sys.modules.get(name):
            action(module)


def stand_in(name: str, package: str) -> None:
    """Has `import name` give `package` with its submodules, unless something of that name is found."""
    sys.meta_path.append(_StandIn(name, package))


class _Watcher:
    def __init__(self, names: Collection[str], action: Callable[[ModuleType], None]) -> None:
        self._names, self._action = names, action

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module") and hasattr(loader, "__dict__"):
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # an archive has one loader for all of its modules
                    self._action(sys.modules.get(name, module))

            loader.exec_module = execute_and_act  # libraries look at the loader's type, so it stays
        return spec


class _StandIn:
    def __init__(self, name: str, package: str) -> None:
        self._name, self._package = name, package

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name == self._name else None

    def create_module(self, spec: ModuleSpec) -> None:
        """The usual empty module will do, since it is replaced."""

    def exec_module(self, module: ModuleType) -> None:
        import_module(self._package)
        for name, loaded in list(sys.modules.items()):
            if f"{name}.".startswith(f"{self._package}."):
                sys.modules[self._name + name.removeprefix(self._package)] = loaded
