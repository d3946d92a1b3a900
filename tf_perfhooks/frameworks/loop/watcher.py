"""Follows the calls of a program's functions, tapes and optimizers, and reports its steps to the profiler."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from time import perf_counter
from types import CodeType
from typing import Any, Callable

import tensorflow as tf

from ...core.errors import Warnings
from ...core.values import to_builtin
from ...measure import loop
from ...measure.loop_step import StepCall, blocked, outside_waits
from ...measure.samples import leading_dimension
from ...measure.stopwatch import is_end_of_data
from ..guard import guarded
from ..private import in_xla, is_saving, optimizer_iterations, replica_number
from . import private, results, stack, tracing
from .eager import is_horovods, watch_collectives
from .reads import Reads
from .stack import Stack, StepBody, Traced


@dataclass
class _Step:
    """The outermost call on a thread, which may turn out to be a step."""

    started: float = field(default_factory=outside_waits)
    started_at: float = field(default_factory=perf_counter)
    blocked: float = field(default_factory=blocked)
    target: loop.Loop | None = None
    is_found: bool = False


class Watcher:
    def __init__(self) -> None:
        self._warnings = Warnings()
        #: Under `perfhooks run`: gives the loop that steps without `profile_step` go to, if there is one.
        self.unedited_loop: Callable[[], loop.Loop | None] | None = None
        self._reads = Reads(lambda: stack.current().step is not None)
        self._strategy: Any = None
        self._scaled: tuple[Any, Any] = (None, None)
        self._modules, self._classes = 0, weakref.WeakSet[type]()
        watch_collectives()
        tracing.watch_traces()
        private.wrap_function_calls(self._call_function, self._trace_function)
        private.wrap(tf.distribute.Strategy, "run", self._run_strategy)
        private.wrap(tf.GradientTape, "__enter__", self._enter_tape)
        private.wrap(tf.GradientTape, "gradient", self._differentiate)
        private.wrap(tf.compat.v1.train.Optimizer, "apply_gradients", self._apply)

    @contextmanager
    def body(self, source: object, batch: Any) -> Iterator[StepBody]:
        """Around the Python of a `profile_step`, whether that is being traced or runs eagerly."""
        thread = stack.current()
        body = _new_body(source, _batch_in(batch))
        is_outermost = not thread.calls and tf.executing_eagerly()
        with self._calling(thread, source, Traced(), batch) if is_outermost else nullcontext():
            self._found(thread, body)
            try:
                yield body
            finally:
                body.is_open = False

    def _call_function(self, call: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        thread, traced = stack.current(), stack.functions.get(function) or Traced()
        is_traced, started = not tf.executing_eagerly(), perf_counter()
        if traced.probed and not is_traced:
            function = traced.probed
            traced = stack.functions[function]
        elif traced.is_probed and is_traced and _can_be_copied(function) and self._must_be_plain(thread):
            function = _plain(function, traced)
            traced = stack.functions.get(function) or Traced()
        with self._calling(thread, function, traced, (arguments, keywords)) as returned:
            returned.append(call(function, *arguments, **keywords))
        if is_traced and traced.is_step and traced.is_compiled:
            self._found_compiled(thread, function, traced, (arguments, keywords), returned[0])
        elif not (is_traced or traced.is_step or thread.calls):
            self._note_other_call(function, (arguments, keywords), started)
        return returned[0]

    def _trace_function(self, call: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """A concrete function may be on its way to a saved model or TFLite, so it gets none of our ops."""
        thread, traced = stack.current(), stack.functions.get(function) or Traced()
        thread.calls.append((function, traced))
        try:
            concrete = call(function, *arguments, **keywords)
        finally:
            thread.calls.pop()
        if not (traced.is_step or traced.is_probed):
            return concrete
        stack.functions[function] = stack.functions[concrete] = traced
        if thread.calls and not self._must_be_plain(thread):  # such as the body of a loop over a dataset
            thread.calls[-1][1].include(traced)
        elif traced.is_probed:
            was_exporting, thread.is_exporting = thread.is_exporting, True
            try:
                probed, concrete = concrete, call(_plain(function, traced), *arguments, **keywords)
            finally:
                thread.is_exporting = was_exporting
            if concrete is not probed:
                stack.functions[concrete] = Traced(probed=probed)
        return concrete

    @guarded
    def _must_be_plain(self, thread: Stack) -> bool:
        return thread.is_exporting or is_saving() or in_xla()

    @guarded
    def _found_compiled(
        self, thread: Stack, function: Any, traced: Traced, batch: Any, returned: Any
    ) -> None:
        """The function around one that XLA compiles can take the row."""
        body = _new_body(id(function), _batch_in(batch))
        body.is_open = False
        if traced.loss_index is not None:
            body.targets = [tf.nest.flatten(returned)[traced.loss_index]]
        self._found(thread, body)

    @guarded
    def _note_other_call(self, function: Any, arguments: Any, started: float) -> None:
        if (
            (active := loop.active())
            and active.has_calls
            and not is_horovods(function)
            and _batch_in(arguments)
        ):
            self._reads.note_call(function, started)

    def _run_strategy(self, run: Any, strategy: Any, /, *arguments: Any, **keywords: Any) -> Any:
        thread, self._strategy = stack.current(), strategy
        stack.in_strategy.append(thread)
        thread.distributed = (arguments[1:], keywords)
        try:
            with self._calling(thread, None, Traced(), thread.distributed):
                return run(strategy, *arguments, **keywords)
        finally:
            stack.in_strategy.remove(thread)
            thread.distributed = None

    @contextmanager
    def _calling(self, thread: Stack, function: Any, traced: Traced, batch: Any) -> Iterator[list[Any]]:
        """Yields a list for what the call returns."""
        is_outermost = not thread.calls and tf.executing_eagerly()
        is_own_step = is_outermost and thread.step is None
        if is_own_step:
            thread.step = _Step()
        if traced.is_step and thread.step is not None:
            self._begin(thread)
        returned: list[Any] = []
        thread.calls.append((function, traced))
        try:
            yield returned
        except BaseException as error:
            if is_outermost:
                self._abandon(thread, error)
            raise
        finally:
            thread.calls.pop()
            if (traced.is_step or traced.is_probed) and _can_be_copied(function):
                stack.functions[function] = traced
        if thread.calls:
            thread.calls[-1][1].include(traced)
            if traced.is_step and thread.step is not None and not private.is_replica_thread():
                self._begin(thread)
        elif is_outermost and traced.is_step:
            self._end(thread, function, traced, batch, returned[0] if returned else None)
        elif is_own_step:
            thread.step = None

    @guarded
    def _found(self, thread: Stack, body: StepBody) -> None:
        if tf.executing_eagerly():
            body.counts = leading_dimension(body.batch), leading_dimension(body.batch, last=True)
            for earlier in thread.bodies[-1:]:  # a step that accumulates must not keep its batches alive
                earlier.batch = None
            thread.bodies = [*thread.bodies[-1023:], body]
        elif tf.inside_function():
            tracing.bodies.setdefault(tf.compat.v1.get_default_graph(), []).append(body)
        for _, traced in thread.calls:
            traced.is_step = True
        if thread.calls and thread.step is not None and not private.is_replica_thread():
            self._begin(thread)

    @guarded
    def _begin(self, thread: Stack) -> None:
        step = thread.step
        if not step.is_found:
            step.is_found = True
            self._reads.thread = threading.get_ident()
            self._reads.note_step()
            if not thread.is_in_keras():
                step.target = loop.active() or (self.unedited_loop and self.unedited_loop())
            if step.target:
                with tf.init_scope():
                    step.target.begin_call(
                        self._strategy or self._reads.strategy, step.started_at, step.blocked
                    )

    @guarded
    def _end(self, thread: Stack, source: object, traced: Traced, batch: Any, returned: Any) -> None:
        if thread.step is None:
            return
        self._begin(thread)
        step, bodies, thread.step, thread.bodies = thread.step, thread.bodies, None, []
        read, self._reads.batch = self._reads.batch, None
        call = StepCall(
            bodies[0].source if bodies else id(source), _batch_in(batch) or read, read is not None
        )
        call.only_applies = traced.only_applies
        try:
            results.read_rows(call, traced, returned)
            if bodies:
                results.read_bodies(call, bodies, returned)
        finally:
            call.seconds = outside_waits() - step.started
            if step.target:
                counter = optimizer_iterations(getattr(traced.optimizer, "inner_optimizer", traced.optimizer))
                step.target.end_call(call, lambda: 0 if counter is None else int(to_builtin(counter)))

    @guarded
    def _abandon(self, thread: Stack, error: BaseException) -> None:
        step, thread.step, thread.bodies = thread.step, None, []
        if step and step.target and is_end_of_data(error):
            step.target.abandon_call()

    def _enter_tape(self, enter: Any, tape: Any) -> Any:
        self._before_tape()
        return enter(tape)

    @guarded
    def _before_tape(self) -> None:
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            self._wrap_keras()
        thread = stack.current()
        if self.unedited_loop and thread.step is None and not thread.calls and tf.executing_eagerly():
            thread.step = _Step()
            if (active := loop.active()) and active.has_calls:
                self._begin(thread)

    def _differentiate(
        self, gradient: Any, tape: Any, target: Any, sources: Any, *rest: Any, **more: Any
    ) -> Any:
        self._before_tape()  # a step's second gradient may follow its first update
        self._note_target(target, sources)
        return gradient(tape, target, sources, *rest, **more)

    @guarded
    def _note_target(self, target: Any, sources: Any) -> None:
        if not any(hasattr(x, "assign") for x in tf.nest.flatten(sources)):
            return  # such as a gradient penalty's
        thread, body = stack.current(), _new_body(None, None)
        is_eager = tf.executing_eagerly()
        known = thread.bodies if is_eager else tracing.bodies.get(tf.compat.v1.get_default_graph(), [])
        own = [x for x in known if x.is_open and (x.replica, x.replicas) == (body.replica, body.replicas)]
        if is_eager and body.replicas == 1:  # each new batch of an accumulating step has a body of its own
            body.batch = self._reads.batch
            own = [each for each in own[-1:] if each.source is not None or each.batch is body.batch]
        if not own:
            is_declared = any(each.is_open and isinstance(each.source, CodeType) for each in known)
            if not (is_declared or self.unedited_loop) or thread.is_in_keras():
                return
            if not is_eager:
                body.source = id(thread.calls[-1][0]) if thread.calls else id(body)
                body.batch = _replicas_share(_batch_in(thread.distributed), body.replica)
            self._found(thread, body)
            own = [body]
        scaled, unscaled = self._scaled
        targets = [unscaled if x is scaled else x for x in tf.nest.flatten(target)]
        if len(targets) > 1:  # the gradient is that of their sum
            targets = [tf.add_n([tf.reduce_sum(tf.cast(x, tf.float32)) for x in targets])]
        own[-1].targets = [*own[-1].targets[-7:], *targets]
        self._scaled = (None, None)

    def _wrap_keras(self) -> None:
        wrappers = {"get_scaled_loss": self._scale, "scale_loss": self._scale, "apply_gradients": self._apply}
        for kind in set(private.keras_classes()).difference(self._classes):
            self._classes.add(kind)
            names = vars(kind)
            for name in wrappers.keys() & names.keys():
                private.wrap(kind, name, wrappers[name])
            if "apply" in names and hasattr(kind, "apply_gradients"):
                private.wrap(kind, "apply", self._apply)
            if "evaluate" in names and "fit" in names:
                private.wrap(kind, "evaluate", _evaluate)

    def _scale(self, scale: Any, optimizer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        scaled = scale(optimizer, *arguments, **keywords)
        self._scaled = (scaled, [*arguments, *keywords.values()][0])
        return scaled

    def _apply(self, apply: Any, optimizer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Without a function around it, an eager step runs from its first tape to here."""
        thread = stack.current()
        active = loop.active()
        if thread.calls or not (thread.bodies or (active and active.has_calls)):
            for _, traced in thread.calls:
                traced.optimizer = traced.optimizer or optimizer
            return apply(optimizer, *arguments, **keywords)
        for body in thread.bodies[:1]:
            body.source = id(optimizer)
        traced = Traced(is_step=True, optimizer=optimizer, only_applies=not thread.bodies)
        with self._calling(thread, None, traced, None):
            return apply(optimizer, *arguments, **keywords)


watcher = cache(Watcher)


def _evaluate(evaluate: Any, /, *arguments: Any, **keywords: Any) -> Any:
    active = loop.active()
    is_left_out = active is not None and active.begin_evaluation()
    try:
        return evaluate(*arguments, **keywords)
    finally:
        if active and is_left_out:
            active.end_evaluation()


def _can_be_copied(function: Any) -> bool:
    """True for a `tf.function`, and not for one of its concrete functions."""
    return hasattr(function, "python_function")


def _plain(function: Any, traced: Traced) -> Any:
    """A copy of a `tf.function`, which is only traced where no op of ours is added."""
    if traced.plain is None:
        traced.plain = private.with_python_function(function, function.python_function)
    return traced.plain or function


def _new_body(source: object, batch: Any) -> StepBody:
    context = tf.distribute.get_replica_context()
    if context is None:
        return StepBody(source, 0, 1, batch)
    return StepBody(source, replica_number(context), context.num_replicas_in_sync, batch)


def _batch_in(arguments: Any) -> Any:
    """A call's arguments that are data: not its model, its variables or its flags."""
    positional, keywords = arguments or ((), {})

    def is_data(x: Any) -> bool:
        x = x.values[0] if type(x).__name__ == "PerReplica" else x
        return hasattr(x, "dtype") and not hasattr(x, "assign") and _has_axes(x)

    found = tuple(x for x in (*positional, *keywords.values()) if any(map(is_data, tf.nest.flatten(x))))
    return found if len(found) != 1 or not isinstance(found[0], (tuple, list, dict)) else found[0]


def _replicas_share(batch: Any, replica: int) -> list[Any]:
    """One replica's tensors, if they are of the graph that is being traced."""
    own = [x.values[replica] if type(x).__name__ == "PerReplica" else x for x in tf.nest.flatten(batch)]
    return [x for x in own if getattr(x, "graph", None) is tf.compat.v1.get_default_graph()]


def _has_axes(x: Any) -> bool:
    shape = getattr(x, "shape", ())
    return bool(shape.rank != 0 if isinstance(shape, tf.TensorShape) else len(shape))
