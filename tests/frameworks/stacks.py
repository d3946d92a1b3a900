"""What this environment's TensorFlow has, and a launcher for its multi-worker strategy."""

import json
import os
import socket
import subprocess
import sys

import tensorflow as tf

VERSION = tuple(map(int, tf.__version__.split(".")[:2]))
HAS_ESTIMATOR = VERSION < (2, 16)
#: The modules to import. Before 2.13, `keras` itself lacks some of the public names.
KERAS_2 = "tensorflow.keras" if VERSION < (2, 13) else "keras" if HAS_ESTIMATOR else "tf_keras"
KERASES = [KERAS_2] if HAS_ESTIMATOR else ["keras", KERAS_2]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_workers(*arguments):
    """Runs Python as two workers of one cluster."""
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2)]
    workers = [
        subprocess.Popen([sys.executable, *arguments], env={**os.environ, "TF_CONFIG": json.dumps(config)})
        for config in configs
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
