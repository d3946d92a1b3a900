"""Takes short traces with TensorFlow's profiler, and reduces each to its pipeline's stages and its ops."""
