"""The command line that the entry points share."""

import argparse
import os

MODES = ("train", "evaluate", "predict")

# Before TensorFlow loads, or its notes on start-up bury the progress lines.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def parse(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--out", default="out/unet", help="folder for the log, the model and the predictions")
    add("--mode", nargs="+", choices=MODES, default=list(MODES), help="what to do, in this order")
    add(
        "--data-dir",
        help="folder with ISBI 2012's train-volume.tif and train-labels.tif; else data is generated",
    )
    add("--steps", type=int, default=200, help="training steps")
    add("--batch-size", type=int, default=4, help="images a step, on each rank")
    add("--size", type=int, default=64, help="width and height of an image, a multiple of 8")
    add("--filters", type=int, default=16, help="filters of the first level")
    add("--learning-rate", type=float, default=1e-3)
    add("--warmup-steps", type=int, default=5, help="steps that the throughput leaves out")
    add("--log-every", type=int, default=20, help="steps between lines on stdout")
    add("--slow-rank", type=int, help="a rank whose input is slowed, to try the diagnosis")
    add("--slow-seconds", type=float, default=0.3, help="how long that rank takes to read a batch")
    add("--backends", nargs="*", choices=("csv", "tensorboard", "wandb"), default=[], help="log there too")
    options = parser.parse_args()
    if options.size < 8 or options.size % 8:
        parser.error("--size must be a multiple of 8, since the UNet halves it three times")
    return options


def profiler_arguments(options):
    from tf_perfhooks import backends

    others = {
        "csv": lambda: backends.CSVBackend(options.out),
        "tensorboard": lambda: backends.TensorBoardBackend(os.path.join(options.out, "tensorboard")),
        "wandb": lambda: backends.WandbBackend(project="unet", dir=options.out),
    }
    return {
        "out_dir": options.out,
        "log_every": options.log_every,
        "warmup_steps": options.warmup_steps,
        "model_name": "unet",
        "parameters": options,
        "backends": [
            backends.ProgressBackend(options.log_every),
            *(others[name]() for name in options.backends),
        ],
    }
