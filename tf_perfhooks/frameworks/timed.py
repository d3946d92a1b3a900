"""Times the user's callbacks and hooks, by standing in for each in the framework's own list of them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Callable

from ..core.masking import mask_text
from ..measure.attachment import Attachment
from ..measure.segment import Segment
from ..records.causes import COLLECTIVE
from .names import function_name

# Keras's older names, which its newer methods call.
_ALIASES = {"on_train_batch_begin": "on_batch_begin", "on_train_batch_end": "on_batch_end"}
_EMPTY = re.compile(r"(?:keras|tf_keras|tensorflow)\..*\.(?:Callback|SessionRunHook)\.\w+$")


class Timed:
    """The user's object itself stays as it is, so that it can be copied or pickled at any time."""

    def __init__(self, target: Any, kind: str, methods: Iterable[str], segment: Segment) -> None:
        if type(target).__module__.startswith("horovod."):
            kind = COLLECTIVE
        working = [name for name in methods if _does_work(target, name)]
        timed = {name: timed_method(target, name, (kind, _name(target, name)), segment) for name in working}
        vars(self).update(timed, perfhooks_target=target)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("perfhooks_target"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.perfhooks_target, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.perfhooks_target)


def all_timed(targets: Iterable[Any], kind: str, methods: Iterable[str], segment: Segment) -> list[Any]:
    return [x if isinstance(x, Attachment) else Timed(x, kind, methods, segment) for x in untimed(targets)]


def untimed(targets: Iterable[Any]) -> list[Any]:
    return [each.perfhooks_target if type(each) is Timed else each for each in targets]


def timed_method(target: Any, name: str, key: tuple[str, str], segment: Segment) -> Callable[..., Any]:
    """The segment's clock leaves out an evaluation that the method runs."""
    now, add_cost = segment.now, segment.add_cost

    def call(*arguments: Any, **keywords: Any) -> Any:
        start, segment.is_in_named_call = now(), True
        try:
            result = getattr(target, name)(*arguments, **keywords)
        finally:
            segment.is_in_named_call = False
        add_cost(key, now() - start)
        return result

    return call


def _does_work(target: Any, method: str) -> bool:
    """False where it inherits the framework's empty method, as most callbacks do for each batch."""
    functions = [getattr(target, name, None) for name in (method, _ALIASES.get(method, method))]
    homes = [f"{getattr(each, '__module__', '')}.{getattr(each, '__qualname__', '')}" for each in functions]
    return not all(map(_EMPTY.match, homes))


def _name(target: Any, method: str) -> str:
    """Such as `ModelCheckpoint.on_epoch_end`, or `LambdaCallback(plot).on_epoch_end`."""
    owner, own = type(target).__name__, getattr(target, "__dict__", {})
    written = {*own, *(name for kind in type(target).__mro__[:-2] for name in vars(kind))}
    if method not in written and _ALIASES.get(method) in written:
        method = _ALIASES[method]
    return mask_text(
        f"{owner}({function_name(own[method])}).{method}" if method in own else f"{owner}.{method}"
    )
