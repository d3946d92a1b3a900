"""Reads a log while its process is still writing it."""

import time

from tests.support import records
from tf_perfhooks.records.stacks import read_dump


def logged(folder, key, name="dllogger.json"):
    """The values of a key in the whole lines so far, or for "SYSTEM" the heartbeats."""
    try:
        found = records(folder / name)
    except (OSError, ValueError):
        return []
    if key == "SYSTEM":
        return [each["data"] for each in found if each["step"] == key]
    return [each["data"][key] for each in found if key in each["data"]]


def hangs(folder, name="dllogger.json"):
    return [stall for stall in logged(folder, "run_stall", name) if stall["is_hang"]]


def dump(folder, cause):
    return read_dump(folder / "dllogger.json", "".join(logged(folder, "run_id")[:1]), cause)


def wait_for(condition, every=0.05):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(every)
    return result


def wait_for_age(folder, seconds, name="dllogger.json"):
    seen = len(logged(folder, "SYSTEM", name))
    return wait_for(lambda: [x for x in logged(folder, "SYSTEM", name)[seen:] if x["step_age"] > seconds])[-1]
