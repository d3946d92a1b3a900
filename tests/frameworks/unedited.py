"""A program that knows nothing of `perfhooks run`. Each Keras model's name says how it is trained."""

import contextlib
import os
import sys

assert "tensorflow" not in sys.modules and "numpy" not in sys.modules
os.environ["KERAS_BACKEND"] = "jax" if sys.argv[1] == "jax" else "tensorflow"

import numpy as np  # noqa: E402

X = np.ones((24, 2), "float32")


def with_keras(keras):
    from tf_perfhooks import Profiler, ProfilerCallback

    class Subclass(keras.Sequential):
        def fit(self, *arguments, **keywords):
            return super().fit(*arguments, **keywords)

    def new(name, kind=keras.Sequential):
        model = kind([keras.Input((2,)), keras.layers.Dense(2)], name=name)
        model.compile("sgd", "mse")
        return model

    model = new("plain")
    on_the_side = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.predict(X, verbose=0))
    callbacks = [on_the_side]
    history = model.fit(X, X, 4, 2, 0, callbacks, validation_data=(X[:8], X[:8]))
    assert callbacks == [on_the_side] and sorted(history.history) == ["loss", "val_loss"]
    model.evaluate(X, X, batch_size=8, verbose=0)
    model.predict(X, batch_size=6, verbose=0)

    model = new("listed", Subclass)
    listed = keras.callbacks.CallbackList([], add_history=True, model=model)
    model.fit(X, X, batch_size=8, verbose=0, callbacks=listed)
    assert len(listed.callbacks) == 1 and "on_epoch_end" not in vars(listed)

    own = {"out_dir": "own", "warmup_steps": 0, "backends": []}
    new("own_callback").fit(X, X, batch_size=12, verbose=0, callbacks=ProfilerCallback(**own))
    with Profiler(**own, model_name="own_loop") as profiler:
        for _ in profiler.steps(range(2)):
            model.fit(X, X, batch_size=24, verbose=0)

    def fail(*_):
        raise ValueError("the program's own")

    print("trained")
    failing = keras.callbacks.LambdaCallback(on_epoch_end=fail)
    with contextlib.suppress(ValueError):
        new("failing").fit(X, X, batch_size=6, verbose=0, callbacks=[failing])
    new("failing_step", type("Failing", (keras.Sequential,), {"train_step": fail})).fit(X, X, verbose=0)


def with_sessions(tf):
    from tf_perfhooks import ProfilerHook

    v1 = tf.compat.v1

    def input_fn():
        return tf.data.Dataset.from_tensor_slices(X).batch(4).repeat()

    def loss_and_update(x):
        loss = tf.reduce_mean(x * v1.get_variable("w", [2]))
        step = v1.train.get_or_create_global_step()
        return loss, v1.train.GradientDescentOptimizer(0.1).minimize(loss, step)

    for kind, steps in ((v1.train.MonitoredTrainingSession, 3), (v1.train.SingularMonitoredSession, 4)):
        with tf.Graph().as_default():
            _, update = loss_and_update(v1.data.make_one_shot_iterator(input_fn()).get_next())
            with kind() as session:
                for _ in range(steps):
                    session.run(update)
    with tf.Graph().as_default():
        _, update = loss_and_update(X)
        with v1.train.MonitoredSession(None, [ProfilerHook("own", warmup_steps=0, backends=[])]) as session:
            session.run(update)
    with tf.Graph().as_default():
        total = tf.reduce_sum(X)
        with v1.train.MonitoredSession() as session:
            print(session.run(total))

    def model_fn(features, mode):
        loss, update = loss_and_update(features)
        return tf.estimator.EstimatorSpec(mode, features, loss, update)

    if hasattr(tf, "estimator"):
        estimator = tf.estimator.Estimator(model_fn, "checkpoints")
        in_memory = tf.estimator.experimental.InMemoryEvaluatorHook(estimator, input_fn, 1, every_n_iter=3)
        estimator.train(input_fn, steps=5, hooks=[in_memory])
        specs = tf.estimator.TrainSpec(input_fn, 8), tf.estimator.EvalSpec(input_fn, 2)
        tf.estimator.train_and_evaluate(estimator, *specs)
        estimator.evaluate(input_fn, steps=3)
        list(estimator.predict(lambda: input_fn().take(6)))


def with_a_loop(tf):
    weight = tf.Variable([1.0, 1.0])

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(x * weight)
        weight.assign_sub(tape.gradient(loss, weight) / 12)
        return loss

    print([float(step(x)) for x in tf.data.Dataset.from_tensor_slices(X).batch(12)])


if sys.argv[1] == "sessions":
    with_sessions(__import__("tensorflow"))
    with_a_loop(__import__("tensorflow"))
else:
    with_keras(__import__("tf_keras" if sys.argv[1] == "tf_keras" else "keras"))
