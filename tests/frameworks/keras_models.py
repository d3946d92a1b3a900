"""Small Keras models and their data."""

import numpy as np


def constant_model(keras, loss="mae", **options):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), loss, **options)
    return model


def dropout_model(keras):
    keras.utils.set_random_seed(1)
    layers = [keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile("adam", "mse", metrics=["mae"])
    return model


def data(samples=100):
    x = np.random.default_rng(0).normal(size=(samples, 4)).astype("float32")
    return x, x[:, :1]


def steps_per_execution(keras, wanted, dividing):
    """Keras 3.3 unrolls an execution's steps, and abandons one in which the data ends."""
    return dividing if keras.__version__.startswith("3.3.") else wanted
