"""Times Horovod's collectives over a range of message sizes.

horovodrun -np 2 python examples/collectives/sweep.py --out out/collectives
perfhooks comm out/collectives
"""

import argparse

import horovod.tensorflow as hvd
import tensorflow as tf

from tf_perfhooks import CommLogger

FLOAT_BYTES = 4


def operations(size):
    """For each kind, a function that runs it on a whole buffer of about `size` bytes, and the exact bytes."""
    part = tf.ones([max(size // FLOAT_BYTES // hvd.size(), 1)])
    whole = tf.tile(part, [hvd.size()])
    runs = {
        "allreduce": lambda: hvd.allreduce(whole, op=hvd.Sum),
        "allgather": lambda: hvd.allgather(part),
        "broadcast": lambda: hvd.broadcast(whole, root_rank=0),
        "alltoall": lambda: hvd.alltoall(whole),
    }
    return [(kind, run, len(whole) * FLOAT_BYTES) for kind, run in runs.items()]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", default="out/collectives", help="the folder of the logs")
    parser.add_argument("--min-bytes", type=int, default=1 << 10)
    parser.add_argument("--max-bytes", type=int, default=1 << 24)
    parser.add_argument("--factor", type=int, default=4, help="each size is this many times the one before")
    parser.add_argument("--iterations", type=int, default=20)
    args = parser.parse_args()
    if args.factor < 2 or not 0 < args.min_bytes <= args.max_bytes:
        parser.error("--factor must be 2 or more, and --min-bytes between 1 and --max-bytes")

    hvd.init()
    if gpus := tf.config.list_physical_devices("GPU"):
        tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")
    sweep, size = [], args.min_bytes
    while size <= args.max_bytes:
        sweep += operations(size)
        size *= args.factor

    with CommLogger(args.out, log_every=max(args.iterations, 1)) as comm:
        # First calls set up connections and buffers. Before the first iteration, they are the init stage.
        for kind, run, size in sweep:
            with comm.collective(kind, size):
                run()
        for _ in comm.iterations(range(args.iterations)):
            for kind, run, size in sweep:
                with comm.collective(kind, size):
                    run()


if __name__ == "__main__":
    main()
