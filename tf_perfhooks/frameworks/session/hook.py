"""The profiler of Estimators and monitored sessions."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from ...core.errors import WrongArgument
from ...measure.attachment import Attachment
from ...measure.engine import close_segment
from ...measure.rank_writer import Backends, Folder
from ...measure.ranks import current_rank, strategy_layout
from ...measure.segment import Segment, SegmentSpec, Subject
from ...measure.settings import Settings
from ...measure.stopwatch import Stopwatch
from ...records import keys
from ...records.causes import HOOK
from .. import private
from ..graph.ops import BATCH_SOURCES, ancestors
from ..guard import guarded, report
from ..reading import Reading
from ..timed import all_timed
from ..versions import check_versions
from . import training_ops
from .probe import ProbeConfig, RunGraph, SessionProbe, progress_reader
from .tap import Request, SessionTap, runs_one_op_at_a_time
from .tensors import named_tensors

_v1, _Operation = tf.compat.v1, tf.Operation
_MODES = {"train": keys.TRAIN, "evaluate": keys.EVAL, "predict": keys.PREDICT}


@dataclass
class _Graph:
    """What `begin` has found. A hook on both specs of `train_and_evaluate` has two graphs at once."""

    spec: SegmentSpec
    config: ProbeConfig
    global_step: Any
    hooks: list[Any]
    #: In an Estimator, every run is a step.
    is_estimator: bool
    loss: Any
    has_run: bool = False
    has_gradients: bool = False


@dataclass
class _Session:
    graph: _Graph
    segment: Segment
    tap: SessionTap
    #: For each kind of run, what to fetch, or None if it is no step.
    requests: dict[Any, Request | None] = field(default_factory=dict)


class ProfilerHook(Attachment, _v1.train.SessionRunHook):  # type: ignore[misc, name-defined]
    """Measures `Estimator.train`, `evaluate` and `predict`, and monitored sessions.

    `metrics` names extra tensors to log. `mode` says that a session of your own evaluates or predicts.
    docs/api.md describes the other options.
    """

    def __init__(
        self,
        out_dir: Folder,
        batch_size: int | None = None,
        log_every: int = 10,
        warmup_steps: int = 20,
        *,
        metrics: Mapping[str, Any] | None = None,
        mode: str = keys.TRAIN,
        backends: Backends | None = None,
        model_name: str | None = None,
        parameters: Any = None,
        unit: str = "images",
        samples: Any = None,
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
        check_versions()
        if metrics is not None and not isinstance(metrics, Mapping):
            raise TypeError(f'metrics must be a mapping such as {{"dice": "dice_loss:0"}}, not {metrics!r}')
        if mode not in keys.PREFIXES:
            raise ValueError(f"mode is one of {', '.join(keys.PREFIXES)}, not {mode!r}")
        self._start(Settings.from_arguments(locals(), takes_tensor_names=True), dict(metrics or {}), mode)

    def _start(self, settings: Settings, *options: Any) -> None:
        super()._start(settings, *options)
        self._metrics, self._mode = options
        self._warnings = self._engine.warnings
        self._names_are_checked = False
        self._next_graph: _Graph | None = None
        self._sessions: dict[Any, _Session] = {}

    def __getstate__(self) -> tuple[Any, ...]:
        """A tensor can't be pickled, so the copy has its name."""
        settings, metrics, mode = self._arguments
        return settings, {key: getattr(tensor, "name", tensor) for key, tensor in metrics.items()}, mode

    @guarded
    def begin(self) -> None:
        engine, hooks = self._engine, private.sibling_hooks()
        engine.note_setup()
        self._next_graph = None
        metrics, samples = named_tensors(self._metrics, engine.settings.samples, not self._names_are_checked)
        self._names_are_checked = True
        model: object = tuple((variable.name, str(variable.shape)) for variable in _v1.trainable_variables())
        results: Mapping[str, Any] = {}
        mode, listeners, strategy = self._mode, (), None
        if call := private.estimator_call():
            method, estimator, frame = call
            mode, model = _MODES[method], estimator.model_dir
            results, listeners = private.estimator_locals(method, frame)
            strategy = private.estimator_strategy(method, estimator)
        workers, replicas = strategy_layout(strategy)
        is_distributed = (current_rank().size or workers * replicas) > 1
        structure = private.batch_structure(hooks)
        self._next_graph = _Graph(
            SegmentSpec(mode, model, workers=workers, batch_shares=(replicas,)),
            ProbeConfig(
                _v1.get_default_graph(), metrics, samples, structure, replicas, is_distributed, results
            ),
            _v1.train.get_global_step(),
            hooks,
            call is not None,
            results.get("loss"),
        )
        private.wrap_evaluations([*listeners, *hooks], engine.left_out(keys.EVAL))

    @guarded
    def after_create_session(self, session: Any, coord: Any) -> None:
        """Also follows a recovery, which has no `begin`."""
        if (graph := self._next_graph) is None:
            return
        step = None if graph.global_step is None else int(session.run(graph.global_step))
        self._next_graph = None
        config = private.session_config(session)
        spec = graph.spec._replace(
            global_step=step,
            total_steps=private.steps_to_run(graph.hooks, step),
            is_restart=not graph.has_run and not step,
            visible_gpus=config and (config.gpu_options.visible_device_list or None),
        )
        graph.has_run = True
        graph.config = graph.config._replace(
            has_one_thread=runs_one_op_at_a_time(config), is_remote=bool(session.sess_str)
        )
        segment = self._engine.open_segment(spec)
        devices = [] if session.sess_str else [device.device_type for device in session.list_devices()]
        segment.subject = Subject(session=session, devices=devices)
        stopwatch = Stopwatch(is_distributed=graph.config.is_distributed)
        is_timed = self._engine.settings.breakdown
        tap = SessionTap(session, stopwatch, lambda: self._break_off(session), timed=is_timed)
        self._sessions[session] = _Session(graph, segment, tap)
        if is_timed and spec.mode == keys.TRAIN and not graph.config.is_remote:
            stopwatch.latest, segment.phase = progress_reader(session), stopwatch.phase

    @guarded
    def before_run(self, run_context: Any) -> Any:
        state = self._sessions.get(run_context.session)
        if state is None:
            return None
        tap, arguments = state.tap, run_context.original_args
        tap.request = tap.fetched = None
        if tap.is_stale():
            tap.is_deterministic, state.requests = not tap.is_deterministic, {}
        kind = state.graph.is_estimator or _kind_of_run(arguments)
        if kind not in state.requests:
            state.requests[kind] = self._request(state, arguments)
        if (request := state.requests[kind]) is None:
            return None
        tap.request = request
        if not state.segment.is_stepping:
            self._engine.start_step(self._open_segment(state))
        return request.arguments

    @guarded
    def after_run(self, run_context: Any, run_values: Any) -> None:
        state = self._sessions.get(run_context.session)
        if state is None or state.tap.request is None or not state.segment.is_open:
            return
        engine, segment, tap, probe = self._engine, state.segment, state.tap, state.tap.request.probe
        seconds = segment.lap()
        results = tap.fetched if run_values.results is None else run_values.results
        reading = None
        try:
            if probe and results is not None:
                reading = probe.read(results, run_context.original_args.feed_dict)
        except Exception as error:
            report(self._warnings, error)
        reading = reading or Reading({})
        timing = tap.stopwatch.timing(reading.times, None, not probe or probe.reads_input)
        samples = engine.counter.samples(reading.count, reading.other_count)
        engine.record_step(segment, reading.metrics, samples, seconds, timing, reading.weights)
        if segment.steps == 1 and segment.mode == keys.TRAIN and engine.settings.breakdown:
            private.replace_hooks(lambda hooks: all_timed(hooks, HOOK, ("before_run", "after_run"), segment))
        if engine.settings.histograms_every:
            engine.log_histograms(segment, 1, lambda: _weights(run_context.session))

    @guarded
    def end(self, session: Any) -> None:
        if state := self._sessions.pop(session, None):
            close_segment(state.segment, clean=True)

    @guarded
    def _break_off(self, session: Any) -> None:
        """The session is closing without `end`: for an exception, a recovery, or an abandoned `predict`."""
        if state := self._sessions.pop(session, None):
            self._next_graph = state.graph
            close_segment(state.segment, clean=sys.exc_info()[0] is GeneratorExit)

    def _open_segment(self, state: _Session) -> Segment:
        """Sessions that are open together take turns, and a session's turn ends when another's begins."""
        if not state.segment.is_open:
            spec = state.segment.spec._replace(global_step=None, total_steps=None, is_restart=False)
            last, state.segment = state.segment, self._engine.open_segment(spec)
            state.segment.phase, state.segment.subject = last.phase, last.subject
        return state.segment

    def _request(self, state: _Session, arguments: Any) -> Request | None:
        graph, config = state.graph, state.graph.config
        try:
            fetched = [config.graph.as_graph_element(x) for x in _flat(arguments.fetches)]
            fed = {config.graph.as_graph_element(x).name for x in _flat(list(arguments.feed_dict or ()))}
        except (TypeError, ValueError, KeyError):  # the run itself is about to say what is wrong with it
            return None
        run = RunGraph(ancestors(fetched, fed), fed)
        if not graph.is_estimator and not _is_step(graph, run):
            return None
        state.segment.subject = state.segment.subject._replace(ops=run.ops)
        # If adding ops fails, the graph's own tensors still give the loss and the samples.
        for adds_ops in (True, False) if self._engine.settings.breakdown else (False,):
            try:
                loss = graph.loss
                if loss is None and graph.spec.mode != keys.PREDICT:
                    loss = training_ops.find_loss(config.graph, run.ops, fetched)
                probe = SessionProbe(
                    run, loss, config, self._engine, self._open_segment(state), adds_ops=adds_ops
                )
                return Request(probe, fetched)
            except WrongArgument:
                raise
            except Exception as error:
                report(self._warnings, error)
        return Request(None, fetched)


def _is_step(graph: _Graph, run: RunGraph) -> bool:
    if graph.spec.mode != keys.TRAIN:
        return bool(run.fed) or any(op.type in BATCH_SOURCES for op in run.ops)
    if training_ops.has_gradients(run.ops) and training_ops.writes_variables(run.ops):
        graph.has_gradients = True
        return True
    # Beside runs that accumulate gradients, the run that applies them has no batch, and is no step.
    return not graph.has_gradients and training_ops.updates_model(graph.config.graph, run.ops)


def _flat(structure: Any) -> list[Any]:
    return [x for x in tf.nest.flatten(structure, expand_composites=False) for x in _components(x)]


def _components(x: Any) -> list[Any]:
    if isinstance(x, (tf.SparseTensor, tf.IndexedSlices, tf.RaggedTensor)):
        return [part for part in tf.nest.flatten(x, expand_composites=True) if part is not None]
    return [x]


def _kind_of_run(arguments: Any) -> Any:
    fetches, feeds = arguments.fetches, arguments.feed_dict
    if type(fetches) is _Operation and not feeds:
        return fetches
    flat = tf.nest.flatten(fetches)
    if feeds:
        flat += [None, *feeds]
    return tuple([x if type(x) is str else id(x) for x in flat])


def _weights(session: Any) -> Any:
    variables = session.graph.get_collection(_v1.GraphKeys.TRAINABLE_VARIABLES)
    return zip((variable.name.rpartition(":")[0] for variable in variables), session.run(variables))
