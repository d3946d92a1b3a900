"""Times Keras's train function, to tell its time from that of the callbacks, and looks inside it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Callable

from ...measure.samples import closed_over
from .. import private


class TimedFunction:
    """Stands in for `model.train_function` during a `fit`, and has `run` call it."""

    def __init__(self, function: Any, run: Callable[..., Any]) -> None:
        self.function = unwrapped(function)
        self.run: Callable[..., Any] | None = run

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("function"), name)

    def __call__(self, *arguments: Any) -> Any:
        return self.run(self.function, *arguments) if self.run else self.function(*arguments)


def unwrapped(function: Any) -> Any:
    """A `fit` that raised has left its stand-in behind."""
    return vars(function)["function"] if isinstance(function, TimedFunction) else function


def is_made_by_keras(function: Any) -> bool:
    """False for a wrapper of the user's, whose `__module__` may be copied from Keras's."""
    function = getattr(function, "python_function", function)
    if _home(function).startswith("tensorflow.python.autograph"):  # early Keras 3 uses `do_not_convert`
        function = getattr(function, "__wrapped__", function)
    return _home(function).startswith(private.KERAS_MODULES)


def _home(function: Any) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__", ""))


def traced_graphs(function: Any) -> list[Any]:
    return [graph for each in _tf_functions(unwrapped(function), 4) for graph in private.traced_graphs(each)]


def _is_tf_function(function: Any) -> bool:
    return hasattr(type(function), "get_concrete_function")


def _tf_functions(function: Any, depth: int) -> Iterator[Any]:
    """Looks through the closures in which Keras 3 keeps them."""
    if _is_tf_function(function):
        yield function
    elif depth and type(function).__name__ == "function":
        for value in closed_over(function):
            yield from _tf_functions(value, depth - 1)
