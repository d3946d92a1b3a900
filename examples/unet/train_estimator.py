"""Trains, evaluates and runs the UNet as an Estimator. Launch it with horovodrun."""

import os

from options import parse, profiler_arguments  # isort: split

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf
import unet
from cells import Cells

from tf_perfhooks import ProfilerHook

v1 = tf.compat.v1


def model_fn(features, labels, mode, params):
    logits = unet.unet(features, params["filters"])
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, predictions=tf.sigmoid(logits))
    cross_entropy = tf.identity(unet.cross_entropy_loss(labels, logits), name="cross_entropy_loss")
    dice = tf.identity(unet.dice_loss(labels, logits), name="dice_loss")
    loss = cross_entropy + dice
    if mode == tf.estimator.ModeKeys.EVAL:
        return tf.estimator.EstimatorSpec(mode, loss=loss)
    optimizer = hvd.DistributedOptimizer(v1.train.AdamOptimizer(params["learning_rate"]))
    return tf.estimator.EstimatorSpec(
        mode, loss=loss, train_op=optimizer.minimize(loss, v1.train.get_global_step())
    )


def make_estimator(options):
    session = v1.ConfigProto(intra_op_parallelism_threads=max((os.cpu_count() or 1) // hvd.local_size(), 1))
    if tf.config.list_physical_devices("GPU"):
        session.gpu_options.visible_device_list = str(hvd.local_rank())
    config = tf.estimator.RunConfig(session_config=session, tf_random_seed=0, save_summary_steps=0)
    # Each rank has checkpoints of its own, so that all of them resume at the same step.
    return tf.estimator.Estimator(
        model_fn, f"{options.out}/checkpoints/rank{hvd.rank()}", config, vars(options)
    )


def main():
    options = parse(__doc__)
    tf.get_logger().setLevel("ERROR")
    hvd.init()
    cells, estimator = Cells(options, hvd.rank(), hvd.size()), make_estimator(options)
    if "train" not in options.mode and hvd.rank() == 0 and not estimator.latest_checkpoint():
        raise SystemExit(f"{options.out} has no trained model: run with --mode train first")

    losses = {"cross_entropy_loss": "cross_entropy_loss:0", "dice_loss": "dice_loss:0"}
    has_losses = options.mode != ["predict"]
    hook = ProfilerHook(**profiler_arguments(options), metrics=losses if has_losses else None)

    if "train" in options.mode:
        estimator.train(
            cells.training, steps=options.steps, hooks=[hvd.BroadcastGlobalVariablesHook(0), hook]
        )
    if "evaluate" in options.mode and hvd.rank() == 0:
        estimator.evaluate(cells.held_out, hooks=[hook])
    if "predict" in options.mode and hvd.rank() == 0:
        np.save(f"{options.out}/predictions.npy", list(estimator.predict(cells.held_out, hooks=[hook])))


if __name__ == "__main__":
    main()
