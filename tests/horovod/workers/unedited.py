"""A loop in the style of Horovod's own examples, which knows nothing of the profiler. Rank 1 is slow."""

import time

import horovod.tensorflow as hvd
import tensorflow as tf

hvd.init()
model, optimizer = tf.keras.Sequential([tf.keras.layers.Dense(1)]), tf.keras.optimizers.SGD(0.1)


@tf.function
def step(x, is_first):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - 1) ** 2)
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    if is_first:
        hvd.broadcast_variables(model.variables, root_rank=0)
    return loss


for number, x in enumerate(tf.data.Dataset.from_tensors(tf.ones((8, 2))).repeat(33)):
    step(x, number == 0)
    time.sleep(0.1 * hvd.rank())
