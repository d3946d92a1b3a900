"""One `fit`, `evaluate` or `predict`: turns Keras's executions into steps.

An execution is one call of the model's train, test or predict function. It runs `steps_per_execution` steps.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

from ...core.values import to_builtin
from ...measure.engine import Engine
from ...measure.samples import as_count, leading_dimension
from ...measure.segment import Segment, Subject
from ...measure.stopwatch import NO_TIMING, Stopwatch, Timing
from ...records import keys
from .. import private
from ..guard import guarded
from ..reading import Reading
from . import optimizer, reasons
from .between_steps import BetweenSteps
from .input.batches import BatchReads
from .means import RunningMeans
from .train_function import TimedFunction, is_made_by_keras, traced_graphs

if TYPE_CHECKING:
    from .input.iterators import IteratorReads
    from .probe import KerasProbe


class KerasCall:
    def __init__(
        self,
        model: Any,
        engine: Engine,
        segment: Segment,
        steps_per_epoch: int | None,
        *,
        is_distributed: bool,
    ) -> None:
        self.model, self.segment = model, segment
        self.means = RunningMeans(model, is_multi_worker=segment.spec.workers > 1)
        self.first_batch = 0
        #: Whether Keras has begun a batch, and has yet to call the train function.
        self.is_announced = False
        self.has_validated = self.is_new_epoch = False
        self._between: BetweenSteps | None = None
        self._engine, self._warnings = engine, engine.warnings
        self._steps_per_epoch, self._is_distributed = steps_per_epoch, is_distributed
        self._probe: KerasProbe | None = None
        self._timer: TimedFunction | None = None
        self._stopwatch = Stopwatch(is_distributed=is_distributed)
        self._reads: IteratorReads | BatchReads | None = None
        #: Calls the train function with the iterator, in a way of its own.
        self._around: Callable[[Any, Any], Any] | None = None
        self._end_of_data: list[BaseException] = []
        self._has_rate_in_rows = False
        self._rates = optimizer.LearningRate(model)
        self._own_results: set[str] | None = None
        self._learning_rate: float | None = None
        self._full_batch = 0.0
        self._has_no_count_yet = segment.mode == keys.TRAIN and optimizer.iterations(model) is None
        self._is_v1 = optimizer.is_v1(model)
        step = getattr(model, "train_step" if segment.mode == keys.TRAIN else "test_step", None)
        is_standard = getattr(step, "__module__", "").startswith(private.KERAS_MODULES)
        self._weighs_by_samples = is_standard or segment.mode == keys.PREDICT
        self._is_called_by_keras = segment.spec.is_running is not None
        # Early versions of Keras 3 give an execution's end the number of its first step.
        is_keras_3 = hasattr(model, "stateless_call")
        self._least_steps: int = model.steps_per_execution if is_keras_3 and self._is_called_by_keras else 1
        self._is_tensorflow = hasattr(model, "distribute_strategy")
        self._why_not_here = reasons.why_not_here(model)
        self._is_local_tensorflow = self._is_tensorflow and not self._why_not_here

    def attach(self, *, runs_ahead: bool = False) -> None:
        """`runs_ahead` says whether, without the callback, Keras would read batches during a step."""
        if self._is_local_tensorflow:
            self._attach_probe()
        # A loop of the user's own may call the callback before Keras has made the function.
        if self.segment.mode == keys.TRAIN and not self._why_not_here and self.model.train_function:
            self.segment.phase = self._stopwatch.phase
            self._watch_reads(runs_ahead)
            self._timer = TimedFunction(self.model.train_function, self._run)
            vars(self.model)["train_function"] = self._timer

    def watch_between_steps(self, callback_list: Any) -> None:
        fits = (frame for frame in private.callers("fit") if frame.f_locals.get("self") is self.model)
        adapter, data = private.data_of_fit(fit) if (fit := next(fits, None)) else (None, None)
        workers = getattr(private.sequence_of(adapter), "workers", None)
        self.segment.subject = Subject(self.model, data, type(workers) is int and workers > 1)
        if callback_list is not None and self._engine.settings.breakdown:
            self._between = BetweenSteps(self.segment, callback_list, adapter)

    def note_new_epoch(self) -> None:
        self.is_new_epoch = False
        if self._between:
            self._between.note_new_epoch()

    def detach(self) -> None:
        if self._between:
            self._between.close()
        if self._probe:
            self._probe.detach()
        if self._reads:
            self._reads.close()
        if self._timer:
            self._timer.run = None
            if vars(self.model).get("train_function") is self._timer:
                vars(self.model)["train_function"] = self._timer.function

    def finish_execution(self, last_batch: int, logs: Mapping[str, Any]) -> int:
        """Records the steps of the execution that has just ended, and returns how many there were."""
        readings = self._read(last_batch, logs) or [Reading({})]
        self._record(readings)
        return len(readings)

    def _record(self, readings: list[Reading]) -> None:
        engine, segment = self._engine, self.segment
        seconds, timing = segment.lap() / len(readings), self._timing(readings) or NO_TIMING
        if not segment.steps:
            self._note_first_execution(timing, len(readings))
        if segment.steps < segment.warmup_steps:  # an execution's steps share its time, tracing included
            segment.warmup_steps = max(segment.warmup_steps, segment.steps + len(readings))
        for each in readings:
            samples = engine.counter.samples(each.count, each.other_count)
            engine.record_step(segment, each.metrics, samples, seconds, timing, each.weights, each.rounded)

    def _run(self, function: Any, *arguments: Any) -> Any:
        """Keras's call of its train function."""
        is_announced, self.is_announced = self.is_announced, False
        if self._is_called_by_keras and not is_announced:  # such as a later fit, after this one has raised
            return function(*arguments)
        timed = partial(self._stopwatch.call, self._until_data_ends, function)
        results = self._around(timed, *arguments) if self._around else timed(*arguments)
        if self._end_of_data:
            self._finish_short_execution()
            raise self._end_of_data.pop()
        if self._is_tensorflow and not self._has_rate_in_rows:  # before any callback can change it
            self._note_learning_rate()
        return results

    def _until_data_ends(self, function: Any, *arguments: Any) -> Any:
        try:
            return self._reads.run(function, *arguments) if self._reads else function(*arguments)
        except BaseException as error:
            if type(error).__name__ not in ("StopIteration", "OutOfRangeError"):
                self._engine.record_failure(error)  # Keras tells no callback of it
                raise
            self._end_of_data.append(error)
            return {}

    @guarded
    def _finish_short_execution(self) -> None:
        """Where the data ends in the middle of an execution, Keras tells no callback of its steps."""
        if self._probe and self.segment.is_open and (readings := self._probe.new_readings()):
            self._record(readings)
        elif self._reads:
            self._reads.forget()

    @guarded
    def _watch_reads(self, runs_ahead: bool) -> None:
        if not self._is_tensorflow:
            self._reads = reads = BatchReads(self._stopwatch, lambda: runs_ahead and self._has_more_steps())
            if self._is_called_by_keras:
                fit = next(x for x in private.callers("fit") if x.f_locals.get("self") is self.model)
                private.watch_batches(fit, reads.watch)
        elif self._engine.settings.breakdown:
            from .input.iterators import IteratorReads  # it imports TensorFlow

            steps = int(to_builtin(private.steps_per_execution(self.model)))
            self._reads = IteratorReads(
                self.model, steps, self._stopwatch, self._warnings, may_relay=self._is_called_by_keras
            )
            self.segment.phase = self._reads.phase

    def _has_more_steps(self) -> bool:
        """Whether the epoch goes on after this execution, as far as is known."""
        return self.first_batch + self._least_steps < (self._steps_per_epoch or math.inf)

    @guarded
    def _timing(self, readings: list[Reading]) -> Timing:
        """The parts of each of the execution's steps, which share them equally."""
        times, steps = readings[-1].times, len(readings)
        if steps > 1:  # their collectives, as one stretch
            blocked = sum(each.times[3] - each.times[2] for each in readings)
            times = math.nan, math.nan, times[3] - blocked, times[3]
        timing = self._reads.timing(times, steps) if self._reads else self._stopwatch.timing(times)
        if steps == 1:
            return timing
        waited, compute, communication, busy = (seconds and seconds / steps for seconds in timing)
        return waited, compute, communication, busy

    @guarded
    def _attach_probe(self) -> None:
        from .probe import KerasProbe  # it imports TensorFlow

        self._probe = KerasProbe(
            self.model, self.segment.mode, self._engine, self.means, is_distributed=self._is_distributed
        )
        self._probe.attach()

    @guarded
    def _note_learning_rate(self) -> None:
        self._learning_rate = self._rates.read()

    @guarded
    def _read(self, last_batch: int, logs: Mapping[str, Any]) -> list[Reading] | None:
        if self._is_v1:  # its logs have the batch's size, and the batch's own loss
            return [
                Reading({"loss": to_builtin(logs["loss"])} if "loss" in logs else {}, None, logs.get("size"))
            ]
        probe = self._probe
        readings = probe.new_readings() if probe else []
        if not (probe and readings):
            readings = self._from_logs(last_batch, logs)
        else:
            self._has_rate_in_rows = True
        if probe and (traced := probe.traced):
            if traced.cumulative:
                self._engine.mark_cumulative(self.segment, traced.cumulative)
            if traced.left_out:  # the logs cover the whole execution, so its last step gets them
                rest = self._read_means({name: logs[name] for name in logs if name in traced.left_out})
                last = readings[-1]
                last.metrics.update(rest.metrics)
                last.weights, last.rounded = {**(last.weights or {}), **(rest.weights or {})}, rest.rounded
        if self.means.cumulative:
            self._engine.mark_cumulative(self.segment, self.means.cumulative)
        return readings

    def _from_logs(self, last_batch: int, logs: Mapping[str, Any]) -> list[Reading]:
        settings = self._engine.settings
        if self.segment.mode == keys.PREDICT:
            last = Reading({}, None, leading_dimension(logs.get("outputs")))
        else:
            last = self._read_means(logs)
        if self.segment.mode == keys.TRAIN:
            if not (self._timer and self._is_tensorflow):
                self._note_learning_rate()
            if self._learning_rate is not None:
                last.metrics.setdefault(keys.LEARNING_RATE, self._learning_rate)
        is_count = not settings.samples and (self._weighs_by_samples or settings.batch_size)
        *counts, last.count = self._split(last.count if is_count else None, last_batch)
        return [*(Reading({}, None, count) for count in counts), last]

    def _read_means(self, logs: Mapping[str, Any]) -> Reading:
        if self._own_results is not None or not self._is_local_tensorflow:
            return self.means.read(logs, self._own_results or ())
        self._own_results = set()
        graphs = self._analyse_graphs() or []
        reading = self.means.read(logs, self._own_results)
        self._make_means_exact(graphs)
        return reading

    @guarded
    def _analyse_graphs(self) -> list[Any]:
        """Finds out from the traced function which results are the step's own."""
        from .dependencies import Dependencies  # it imports TensorFlow

        function = self.model.train_function if self.segment.mode == keys.TRAIN else self.model.test_function
        graphs = [graph for graph in traced_graphs(function) if isinstance(graph.structured_outputs, dict)]
        found = [(Dependencies(graph, self.model), _results(graph)) for graph in graphs]
        for dependencies, results in found[:1]:
            self._own_results = {name for name, result in results.items() if dependencies.is_own(result)}
        return found

    @guarded
    def _make_means_exact(self, graphs: list[Any]) -> None:
        timer = self._timer
        has_one_replica = self.model.distribute_strategy.num_replicas_in_sync == 1
        if not (timer and graphs and has_one_replica and is_made_by_keras(timer.function)):
            return
        means = {
            name: metric
            for name, owners in self.means.owners.items()
            for metric in owners
            if all(each.can_be_cleared(metric, results[name], results.values()) for each, results in graphs)
        }
        if means and self._probe and self._probe.depth == 1:
            from .exact_means import AroundFunction

            self._around = AroundFunction(means, self.means.exact).call

    def _split(self, samples: float | None, last_batch: int) -> list[Any]:
        """Shares an execution's samples among its steps. Keras 3 counts steps past the end of the data."""
        steps = nominal = max(last_batch - self.first_batch + 1, self._least_steps)
        if nominal > 1 and samples and self._full_batch:
            steps = min(nominal, math.ceil(samples / self._full_batch))
        elif nominal > 1 and self._steps_per_epoch:
            steps = max(min(nominal, self._steps_per_epoch - self.first_batch), 1)
        if not samples:
            return [None] * steps
        batch = min(max(self._full_batch, math.ceil(samples / steps)), samples)
        self._full_batch = max(self._full_batch, batch)
        return [as_count(max(min(batch, samples - batch * index), 0)) for index in range(steps)]

    @guarded
    def _note_first_execution(self, timing: Timing, steps: int) -> None:
        if self._has_no_count_yet and (counter := optimizer.iterations(self.model)) is not None:
            self._engine.continue_from(max(optimizer.current_value(self.model, counter) - steps, 0))
        if self.segment.mode != keys.TRAIN or not self._engine.settings.breakdown:
            return
        waited, _, communication, busy = timing
        no_input = self._why_not_here or reasons.why_no_input(
            is_fit=self._is_called_by_keras, is_tensorflow=self._is_tensorflow
        )
        if waited is None:
            for key in ("input_time", "compute_time", *["host_time"] * (busy is None)):
                self.segment.explain(key, no_input)
        if self._is_distributed and communication is None:
            for key in ("compute_time", "communication_time"):
                self.segment.explain(key, self._why_no_communication() if busy else no_input)

    def _why_no_communication(self) -> str:
        traced = self._probe and self._probe.traced
        known = traced.layout.no_communication if traced else None
        return known or reasons.why_no_communication(self.model, is_tensorflow=self._is_tensorflow)


def _results(graph: Any) -> Mapping[str, Any]:
    return {name: x for name, x in graph.structured_outputs.items() if hasattr(x, "op")}
