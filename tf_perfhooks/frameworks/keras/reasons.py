"""Why a part of a Keras step is null: the one cause that applies, and what to do about it."""

from __future__ import annotations

from typing import Any

from .. import private
from . import optimizer

_FIRST_FIT = "The model was first trained without the callback"
_GIVE_IT_FIRST = "Give the callback to the model's first fit."


def why_not_here(model: Any) -> str | None:
    """For steps that this process's TensorFlow 2, JAX or torch does not run."""
    if optimizer.is_v1(model):
        return "Under disable_v2_behavior(), Keras runs its steps in a session that the callback can't see."
    strategy = type(getattr(model, "distribute_strategy", None)).__name__
    if "TPU" in strategy or "ParameterServer" in strategy:
        return f"Under {strategy}, the steps don't run on this process's devices."
    return None


def why_no_input(*, is_fit: bool, is_tensorflow: bool) -> str:
    if not is_fit:
        return "A loop of your own reads the batches, not fit. Use Profiler.steps to time it."
    if is_tensorflow:
        return f"{_FIRST_FIT}, and its batches are prefetched to a GPU. {_GIVE_IT_FIRST}"
    return "This version of Keras reads its batches where the callback can't see it."


def why_no_communication(model: Any, *, is_tensorflow: bool) -> str:
    """For a step without a probe of its collectives."""
    if not is_tensorflow:
        return "On JAX and torch, compute can't be told from communication."
    if model.run_eagerly:
        return "The step ran no collective of Horovod's or tf.distribute's."
    if private.is_compiled(model):
        return "XLA runs compute and communication as one op. Compile with jit_compile=False to see both."
    return f"{_FIRST_FIT}, so compute can't be told from communication. {_GIVE_IT_FIRST}"
