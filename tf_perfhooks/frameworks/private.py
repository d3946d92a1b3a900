"""Every private name of TensorFlow, Estimator and Keras that the probes use, and what they do without it.

It imports no framework by itself, since Keras may be running on JAX or torch.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import wraps
from importlib import import_module
from types import FrameType
from typing import Any, Callable, TypeVar, cast

from ..core.errors import Warnings
from .guard import Unmeasurable

Function = TypeVar("Function", bound=Callable[..., Any])

_warnings = Warnings()
_RAISE = object()
_NO_PARTS = "some parts of a step are null"


def fenced(loss: str, instead: object = _RAISE) -> Callable[[Function], Function]:
    """If the function fails, it warns once of the `loss`, and returns `instead` or raises `Unmeasurable`."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                message = f"This TensorFlow or Keras differs from those that the profiler knows ({error!r})"
                _warnings.once(repr(error), f"{message}, so {loss}. Training goes on.")
                if instead is _RAISE:
                    raise Unmeasurable(f"{message}.") from None
                return instead

        return cast(Function, call)

    return decorate


def callers(*names: str, thread: int | None = None) -> Iterator[FrameType]:
    """The running functions that have one of `names`, innermost first.

    Hooks and callbacks are told little about the call that they serve, and the stack has the rest.
    """
    frame = sys._getframe().f_back if thread is None else sys._current_frames().get(thread)
    while frame is not None:
        if frame.f_code.co_name in names:
            yield frame
        frame = frame.f_back


# Graphs


@fenced(_NO_PARTS)
def in_xla() -> bool:
    """Whether XLA will compile what is being traced."""
    return import_module("tensorflow").__internal__.get_enclosing_xla_context() is not None


@fenced("the profiler's frames show in TensorFlow's error messages", None)
def hide_in_error_messages(folder: str) -> None:
    vars(import_module("tensorflow.python.util.traceback_utils"))["_EXCLUDED_PATHS"] += (folder,)


@fenced("a saved function keeps its marks", False)
def is_saving() -> bool:
    return bool(import_module("tensorflow.python.saved_model.save_context").in_save_context())


@fenced(_NO_PARTS)
def run_after(op: Any, earlier: Iterable[Any]) -> None:
    """Unlike `tf.control_dependencies`, it works on an op that exists, and marks none of the earlier ones."""
    op._add_control_inputs(list(earlier))


@fenced(_NO_PARTS)
def run_out_of_order(op: Any) -> None:
    """Has a `tf.function` run `op`, but not in the order written, which would delay it or the user's ops."""
    # AutoGraph traces a loop's body once more to learn its types, in a graph that orders nothing.
    if op.graph.building_function and (order := op.graph.experimental_acd_manager):
        order.run_independently(op)


@fenced(_NO_PARTS)
def hide_from_rewrites(op: Any) -> None:
    """The graph rewrites leave such an op alone, so mixed precision can't spread through it."""
    op._set_attr("_grappler_do_not_remove", import_module("tensorflow").compat.v1.AttrValue(b=True))


@fenced("debugging tools also check the profiler's ops", False)
def skip_op_callbacks(skips: bool) -> bool:
    """For those of `enable_check_numerics` and the like, on this thread. Returns the setting before."""
    context = import_module("tensorflow.python.eager.context").context()
    before, context.invoking_op_callbacks = context.invoking_op_callbacks, skips
    return bool(before)


@fenced("an allreduce inside a branch is not timed", ())
def function_nodes(graph: Any, name: str) -> Any:
    function = graph._get_function(name)
    return (getattr(function, "cached_definition", None) or function.definition).node_def if function else ()


@fenced("some metrics are logged as cumulative")
def function_graph(graph: Any, name: str) -> Any:
    return graph._get_function(name).graph


@fenced("an allreduce inside a branch is not timed", None)
def v1_control_flow(op: Any) -> Any:
    """The TensorFlow 1 branch or loop that `op` is in, or None."""
    return op._control_flow_context


@fenced("the times inside a step are taken in Python, which costs more", False)
def watch_determinism(listener: Callable[[bool], None]) -> bool:
    """Tells `listener` now, and whenever it changes, whether ops have to be deterministic."""
    module = import_module("tensorflow.python.util._pywrap_determinism")
    enable, is_enabled = module.enable, module.is_enabled
    listener(is_enabled())

    def enable_and_tell(*arguments: Any, **keywords: Any) -> None:
        listener(True)  # first, since another thread may be in a step
        enable(*arguments, **keywords)
        listener(is_enabled())

    vars(module)["enable"] = enable_and_tell
    return True


@fenced("Keras's own running means give the losses")
def untracked_variable(initial: Any, name: str) -> Any:
    """Unlike `tf.Variable`, no strategy mirrors it, and a `tf.function` does not trace again for it."""
    module = import_module("tensorflow.python.ops.resource_variable_ops")
    return module.ResourceVariable(initial, trainable=False, name=name)


@fenced("Keras's own running means give the losses")
def replica_number(context: Any) -> int:
    number = context._replica_id if context.num_replicas_in_sync > 1 else 0
    return number if isinstance(number, int) else 0


@fenced("some metrics are logged as cumulative", float("inf"))
def creation_order(eager_tensor: Any) -> float:
    return int(eager_tensor._id)


# Sessions


@fenced(_NO_PARTS)
def unfinalize(graph: Any) -> None:
    graph._unsafe_unfinalize()


@fenced("the session is taken to have the default threads and GPUs", None)
def session_config(session: Any) -> Any:
    return session._config


@fenced(_NO_PARTS, False)
def tap_session(session: Any, tap: Callable[..., Any]) -> bool:
    """Has `tap(run, options, feeds, fetches, targets, metadata)` called wherever the graph really runs."""
    run = session._call_tf_sessionrun
    names = [*inspect.signature(run).parameters]
    if names != ["options", "feed_dict", "fetch_list", "target_list", "run_metadata"]:
        raise TypeError(f"_call_tf_sessionrun takes {names}")
    session._call_tf_sessionrun = lambda *arguments: tap(run, *arguments)
    return True


def untap_session(session: Any) -> None:
    vars(session).pop("_call_tf_sessionrun", None)


@fenced("the hook costs a little more", (None, None))
def as_tapped(op: Any, tensor: Any) -> tuple[Any, Any]:
    """An op as it is among a tap's targets, and a tensor as it is among its fetches."""
    return op._c_op, tensor._as_tf_output()


@fenced("the hook can't tell how many steps are to come", ())
def sibling_hooks() -> list[Any]:
    """All the hooks of the monitored session that is calling `begin`."""
    sessions: Any = (frame.f_locals.get("self") for frame in callers("__init__"))
    return next((list(session._hooks) for session in sessions if hasattr(session, "run_step_fn")), [])


@fenced("the time of other hooks has no name", None)
def replace_hooks(replace: Callable[[list[Any]], list[Any]]) -> None:
    """In the session that is calling `after_run`, from its next run on. The list may be the user's own."""
    for frame in callers("run"):
        if type(session := frame.f_locals.get("self")).__name__ == "_HookedSession":
            vars(session)["_hooks"] = replace(vars(session)["_hooks"])
            return


@fenced("the hook can't tell how many steps are to come", None)
def steps_to_run(hooks: Iterable[Any], global_step: int | None) -> int | None:
    for hook in hooks:
        if type(hook).__name__ == "_StopAfterNEvalsHook" and hook._num_evals:
            return int(hook._num_evals)
        if type(hook).__name__ == "StopAtStepHook" and (hook._num_steps or global_step is not None):
            return int(hook._num_steps or max(hook._last_step - global_step, 0))
    return None


def batch_structure(hooks: Iterable[Any]) -> Any:
    """The `element_spec` of an Estimator's dataset. Without it, `samples=` gets a flat tuple."""
    iterators = (hook._iterator for hook in hooks if hasattr(hook, "_iterator"))
    return getattr(next(iterators, None), "element_spec", None)


def wrap_evaluations(candidates: Iterable[Any], wrap: Callable[[Any], Any]) -> None:
    """Of the listener that evaluates for `train_and_evaluate`, and of `InMemoryEvaluatorHook`."""
    for evaluator in candidates:
        if type(evaluator).__module__.startswith("tensorflow") and hasattr(evaluator, "_evaluate"):
            evaluator._evaluate = wrap(evaluator._evaluate)


def estimator_call() -> tuple[str, Any, FrameType] | None:
    """The method and the Estimator that are making a session, and the frame that makes it.

    None in a session that the user has made, even from within an Estimator's hook.
    """
    maker = next(callers("__init__"), None)
    between = ("tensorflow.python.", "tf_perfhooks.")  # `perfhooks run` wraps the session's `__init__`
    while maker is not None and maker.f_globals.get("__name__", "").startswith(between):
        maker = maker.f_back
    if maker is not None and maker.f_globals.get("__name__", "").startswith("tensorflow_estimator"):
        for frame in callers("train", "evaluate", "predict"):
            if hasattr(estimator := frame.f_locals.get("self"), "model_dir"):
                return frame.f_code.co_name, estimator, maker
    return None


@fenced("the hook looks for the loss itself", ({}, ()))
def estimator_locals(method: str, maker: FrameType) -> tuple[Any, Any]:
    """The loss and in evaluation the other running metrics, by name; and the saver's listeners."""
    known = maker.f_locals
    if method == "train":
        return {"loss": known["estimator_spec"].loss}, known["saving_listeners"] or ()
    return dict(known["eval_dict"]) if method == "evaluate" else {}, ()


@fenced("the Estimator is taken to have one replica", None)
def estimator_strategy(method: str, estimator: Any) -> Any:
    if method == "predict":
        return None
    return estimator._train_distribution if method == "train" else estimator._eval_distribution


# Keras

#: How the names of Keras's own modules start, as opposed to the user's.
KERAS_MODULES = ("keras.", "tf_keras.")


@fenced("Keras's own running means give the losses")
def steps_per_execution(model: Any) -> Any:
    return getattr(model, "_steps_per_execution", None) or model.steps_per_execution or 1


@fenced("Keras's own running means give the losses")
def traced_graphs(function: Any) -> list[Any]:
    """The graphs that a `tf.function` has traced so far, but for one that ran once to create variables."""
    if not function.experimental_get_tracing_count():
        return []
    graphs = [each.graph for each in function._list_all_concrete_functions()]
    return graphs[1:] if len(graphs) > 1 and function._created_variables else graphs


def is_compiled(model: Any) -> bool:
    """Whether XLA compiles its steps. Early versions of Keras 2 have no public attribute for it."""
    return bool(getattr(model, "jit_compile", None) or getattr(model, "_jit_compile", None))


@fenced(_NO_PARTS)
def flat_structure(element_spec: Any) -> dict[str, Any]:
    """The types and shapes of a batch, as the ops of `tf.data` take them."""
    module = import_module("tensorflow.python.data.util.structure")
    return {
        "output_types": module.get_flat_tensor_types(element_spec),
        "output_shapes": module.get_flat_tensor_shapes(element_spec),
    }


@fenced(_NO_PARTS)
def device_iterators(iterator: Any) -> list[Any]:
    """The list in which a strategy's iterator keeps the iterators of this process's replicas."""
    return cast(list[Any], iterator._iterators[-1]._iterator._device_iterators)


@fenced(_NO_PARTS, None)
def watch_batches(fit: FrameType, watch: Callable[[Any], Any]) -> None:
    """Has a `fit` on JAX or torch read each epoch's batches through `watch(batches)`."""
    epochs = fit.f_locals["epoch_iterator"]
    get_batches = weakref.WeakMethod(epochs._get_iterator)  # a cycle would keep a loader's workers alive
    epochs._get_iterator = lambda: watch(cast(Any, get_batches())())
    if epochs._current_iterator is not None:
        epochs._current_iterator = watch(epochs._current_iterator)


@fenced("the time of the data between epochs has no name", (None, None))
def data_of_fit(fit: FrameType) -> tuple[Any, Any]:
    """Keras's adapter of the training data, and on TensorFlow the dataset that it has made."""
    known = fit.f_locals
    if handler := known.get("data_handler"):
        return handler._adapter, handler._dataset
    epochs = known.get("epoch_iterator")
    return getattr(epochs, "data_adapter", None), getattr(epochs, "_distributed_dataset", None)


def sequence_of(adapter: Any) -> Any:
    """The user's `Sequence` or `PyDataset`, or None."""
    return getattr(adapter, "_keras_sequence", getattr(adapter, "py_dataset", None))


def runs_ahead_of_the_device(callback_list: Any, without: Any) -> bool:
    """Whether Keras, but for the callback `without`, would read on during a step, unseen by any callback."""
    if not hasattr(callback_list, "_async_train"):
        return False
    for callback in callback_list.callbacks:
        is_async = getattr(callback, "async_safe", False) or type(callback).__name__ == "ProgbarLogger"
        events = () if callback is without else ("begin",) if is_async else ("begin", "end")
        hooks = [f"on_{kind}batch_{event}" for event in events for kind in ("", "train_")]
        if not all(hasattr(getattr(callback, hook, None), "_is_default") for hook in hooks):
            return False
    return True


def binds_its_step_early(model: Any) -> bool:
    """Keras 3 hands `train_step` to its train function before any callback is told of the call."""
    return hasattr(model, "_make_function")


def is_validation(evaluate_keywords: Mapping[str, Any]) -> bool:
    """Whether `fit` itself calls `evaluate`. Without this, validation's set-up counts as training."""
    return bool(evaluate_keywords.get("_use_cached_eval_dataset"))


def keep_batches_in_order(callback_list: Any) -> None:
    """On JAX and torch, Keras 3 may end batches on a pool of threads."""
    if hasattr(callback_list, "_async_train"):
        callback_list._async_train = callback_list._async_test = callback_list._async_predict = False


def call_batch_hooks(callback_list: Any) -> None:
    """Keras 2 decides when it makes the list whether to call any."""
    for mode in ("train", "test", "predict"):
        setattr(callback_list, f"_should_call_{mode}_batch_hooks", True)


def optimizer_iterations(optimizer: Any) -> Any:
    """The variable that counts steps, or None. Keras 3's public one leaves out accumulating steps."""
    counter = getattr(optimizer, "_iterations", None)  # which early versions of Keras 3 don't have
    return getattr(optimizer, "__dict__", {}).get("iterations") if counter is None else counter


@fenced("the learning rate is not logged", (None, None))
def learning_rate_and_decay(optimizer: Any) -> tuple[Any, float | None]:
    """A variable, a schedule or a function; and the `decay` that only Keras 2's legacy optimizers have.

    The public attributes may create variables, which under a multi-worker strategy is a collective.
    """
    if hasattr(optimizer, "_hyper"):
        return optimizer._hyper.get("learning_rate"), optimizer._initial_decay
    return optimizer._learning_rate if hasattr(optimizer, "build") else None, None


def jax_value(model: Any, variable: Any) -> Any:
    """During an epoch, JAX holds the variables' values outside the model. None for other backends."""
    if state := getattr(model, "_jax_state", None):
        holders = {"metrics": model.metrics_variables, "optimizer": getattr(model.optimizer, "variables", ())}
        for name, variables in holders.items():
            for known, value in zip(variables, state.get(f"{name}_variables", ())):
                if known is variable:
                    return value
    return None


def local_copies(variable: Any) -> list[Any]:
    """A Keras variable as the backend's variables, one for each of this process's replicas.

    Reading a distributed variable as a whole is a collective, and so is asking it for any attribute.
    """
    inner = vars(variable).get("_value", variable)
    return list(inner.values) if hasattr(type(inner), "distribute_strategy") else [inner]
