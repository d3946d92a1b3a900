"""The probe of hand-written TensorFlow steps: `profile_step`, and finding the steps of an unedited program."""

from .step import profile_step, watch_loops

__all__ = ["profile_step", "watch_loops"]
