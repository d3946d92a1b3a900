"""Translators from TensorFlow's hooks and Keras's callbacks onto `Profiler`."""
