"""The probe of hand-written TensorFlow steps, with `profile_step` or in an unedited program."""

from .step import profile_step, watch_loops

__all__ = ["profile_step", "watch_loops"]
