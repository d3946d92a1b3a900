"""The profiler of Keras's `fit`, `evaluate` and `predict`."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any, Callable, Optional

from ...core.errors import WrongArgument
from ...measure.attachment import Attachment
from ...measure.engine import close_segment
from ...measure.rank_writer import Backends, Folder
from ...measure.ranks import current_rank, strategy_layout
from ...measure.segment import SegmentSpec
from ...measure.settings import Settings
from ...records import keys
from .. import private
from ..guard import guarded
from ..versions import UnsupportedVersion, check_versions
from . import nested_calls, optimizer
from .call import KerasCall
from .train_function import unwrapped

Logs = Optional[Mapping[str, Any]]
_METHODS = {keys.TRAIN: "fit", keys.EVAL: "evaluate", keys.PREDICT: "predict"}
# For each model, the train function of its last profiled fit. Another fit with the same one is warm.
_last_functions: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()


class ProfilerCallback(Attachment):
    """A callback for Keras 2, tf-keras and Keras 3. It suits all three by subclassing none of theirs.

    docs/api.md describes the options.
    """

    _supports_tf_logs = True  # spares Keras 2 converting the logs

    def __init__(
        self,
        out_dir: Folder,
        batch_size: int | None = None,
        log_every: int = 10,
        warmup_steps: int = 20,
        *,
        backends: Backends | None = None,
        model_name: str | None = None,
        parameters: Any = None,
        unit: str = "images",
        samples: Callable[[Any], Any] | None = None,
        world_size: int | None = None,
        breakdown: bool = True,
        flops_per_sample: float | None = None,
        peak_flops: float | None = None,
        system_interval: float | None = 5.0,
        hang_after: float | None = None,
        trace: bool | str = True,
        histograms_every: int | None = None,
        **unknown: object,
    ) -> None:
        self._start(Settings.from_arguments(locals()))

    def _start(self, settings: Settings, *options: Any) -> None:
        super()._start(settings)
        self.model: Any = None
        self.params: Mapping[str, Any] = {}
        self._warnings = self._engine.warnings
        self._calls: dict[str, KerasCall] = {}
        self._fit_params: Mapping[str, Any] = {}
        self._epoch_logs: Logs = None
        self._ends_epochs_last = False
        self._ends_last: set[str] = set()

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Logs = None) -> None:
        self._begin(keys.TRAIN)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._begin(keys.EVAL)

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._begin(keys.PREDICT)

    def on_train_end(self, logs: Logs = None) -> None:
        self._end(keys.TRAIN)

    def on_test_end(self, logs: Logs = None) -> None:
        if keys.EVAL not in self._ends_last:
            self._end(keys.EVAL)

    def on_predict_end(self, logs: Logs = None) -> None:
        if keys.PREDICT not in self._ends_last:
            self._end(keys.PREDICT)

    @guarded
    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if (call := self._calls.get(keys.TRAIN)) is None:
            return
        call.means.restart()
        call.is_new_epoch = True
        self._engine.open_epoch(call.segment, int(epoch))
        if not call.segment.steps:  # only now has a callback such as BackupAndRestore restored the model
            steps, epochs = self._fit_params.get("steps"), self._fit_params.get("epochs") or 1
            call.segment.spec = call.segment.spec._replace(
                total_steps=steps and int(steps * (epochs - epoch))
            )
            if (counter := optimizer.iterations(call.model)) is not None:
                self._engine.continue_from(int(optimizer.current_value(call.model, counter)))

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._epoch_logs = {} if logs is None else logs
        if not self._ends_epochs_last:
            self._end_epoch()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._batch_begin(keys.TRAIN, batch)

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._batch_begin(keys.EVAL, batch)

    def on_predict_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._batch_begin(keys.PREDICT, batch)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._batch_end(keys.TRAIN, batch, logs)

    def on_test_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._batch_end(keys.EVAL, batch, logs)

    def on_predict_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._batch_end(keys.PREDICT, batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Keras's older name for `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        """Keras's older name for `on_train_batch_end`."""

    def _implements_train_batch_hooks(self) -> bool:
        return True

    _implements_test_batch_hooks = _implements_predict_batch_hooks = _implements_train_batch_hooks

    @guarded
    def _begin(self, mode: str) -> None:
        model, thread = self.model, threading.get_ident()
        try:
            check_versions(model)
        except UnsupportedVersion as error:
            raise WrongArgument(error) from None
        if stale := self._calls.pop(mode, None):  # Keras reports neither an exception nor an elastic resize
            stale.detach()
        self._ends_last.discard(mode)
        known = weakref.ref(model)
        is_validation = mode != keys.TRAIN and _is_running("fit", known, thread)
        steps = None if is_validation else self.params.get("steps")
        workers, replicas = strategy_layout(getattr(model, "distribute_strategy", None))
        function = unwrapped(getattr(model, "train_function", None))
        is_called_by_keras = _is_running(_METHODS[mode], known, thread)
        spec = SegmentSpec(
            mode,
            known,
            getattr(model, "name", None),
            total_steps=steps,
            workers=workers,
            batch_shares=(1 / workers, replicas),
            progress_bar=bool(self.params.get("verbose")),
            is_warm=model in _last_functions and _last_functions[model]() is function,
            is_running=partial(_is_running, _METHODS[mode], known, thread) if is_called_by_keras else None,
        )
        is_distributed = (current_rank().size or workers * replicas) > 1 or _has_other_distribution(model)
        segment = self._engine.open_segment(spec)
        self._calls[mode] = call = KerasCall(
            model, self._engine, segment, steps, is_distributed=is_distributed
        )
        frames = private.callers("on_train_begin", "on_test_begin", "on_predict_begin")
        callback_lists = [
            each for frame in frames if hasattr(each := frame.f_locals.get("self"), "callbacks")
        ]
        for callback_list in callback_lists:
            private.keep_batches_in_order(callback_list)
        if mode == keys.TRAIN:
            self._fit_params, self._ends_epochs_last = self.params, bool(callback_lists)
            for callback_list in callback_lists[-1:]:  # later callbacks may still add to an epoch's logs
                _call_after(callback_list, "on_epoch_end", self._end_epoch)
            nested_calls.watch_during(call)
        elif spec.progress_bar and is_called_by_keras and not is_validation and callback_lists:
            self._end_after(callback_lists[-1], mode)
        call.attach(runs_ahead=any(private.runs_ahead_of_the_device(each, self) for each in callback_lists))
        if mode == keys.TRAIN:
            call.watch_between_steps(callback_lists[-1] if callback_lists else None)

    @guarded
    def _end(self, mode: str) -> None:
        if call := self._calls.pop(mode, None):
            call.detach()
            close_segment(call.segment, clean=True)
            if mode == keys.TRAIN and (function := getattr(call.model, "train_function", None)):
                _last_functions[call.model] = weakref.ref(function)

    def _end_after(self, callback_list: Any, mode: str) -> None:
        """Keras's progress bar is the last callback, and the summary must wait for the end of its line."""
        method = "on_test_end" if mode == keys.EVAL else "on_predict_end"
        _call_after(callback_list, method, partial(self._end, mode))
        self._ends_last.add(mode)

    @guarded
    def _end_epoch(self) -> None:
        logs, self._epoch_logs = self._epoch_logs, None
        if logs is not None and (call := self._calls.get(keys.TRAIN)) and call.segment.is_open:
            self._engine.close_epoch(call.segment, dict(logs))

    @guarded
    def _batch_begin(self, mode: str, batch: int) -> None:
        if (call := self._calls.get(mode)) and call.segment.is_open:
            call.first_batch, call.is_announced = batch, True
            if not call.segment.is_stepping:
                self._engine.start_step(call.segment)
            if call.is_new_epoch:
                call.note_new_epoch()
            if call.means.is_stale:
                call.means.catch_up()

    @guarded
    def _batch_end(self, mode: str, batch: int, logs: Logs) -> None:
        if (call := self._calls.get(mode)) and call.segment.is_open:
            if (
                not call.segment.is_stepping
            ):  # another callback has evaluated, with this one among its callbacks
                self._engine.start_step(call.segment)
            steps = call.finish_execution(batch, logs or {})
            if self._engine.settings.histograms_every:
                self._engine.log_histograms(call.segment, steps, partial(_weights, call.model))


def _call_after(callback_list: Any, method: str, function: Callable[[], None]) -> None:
    """Calls `function` each time that all of the list's callbacks have had `method` called."""
    call_all = getattr(callback_list, method)

    def call_all_and_function(*arguments: Any, **keywords: Any) -> None:
        try:
            call_all(*arguments, **keywords)
        finally:
            function()

    setattr(callback_list, method, call_all_and_function)


def _is_running(method: str, model: weakref.ref[Any], thread: int) -> bool:
    return any(frame.f_locals.get("self") is model() for frame in private.callers(method, thread=thread))


def _has_other_distribution(model: Any) -> bool:
    """Whether JAX or torch shares the step among several devices."""
    if hasattr(model, "distribute_strategy"):
        return False
    torch, distribution = (
        sys.modules.get("torch.distributed"),
        sys.modules["keras"].distribution.distribution(),
    )
    if torch and torch.is_available() and torch.is_initialized():
        return bool(torch.get_world_size() > 1)
    return distribution is not None and distribution.device_mesh.devices.size > 1


def _weights(model: Any) -> Any:
    for sync in ("state_sync", "jax_state_sync"):
        if hasattr(model, sync):
            getattr(model, sync)()
            break
    return [(getattr(w, "path", w.name).partition(":")[0], w.numpy()) for w in model.trainable_weights]
