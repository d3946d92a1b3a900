"""Reads what the backends wrote, with each format's own reader or message types."""

import csv
import json
import os
import struct
from pathlib import Path

os.environ["WANDB_ERROR_REPORTING"] = "false"  # before the client is first imported

_WANDB_BLOCK, _WANDB_HEADER = 32768, 7


def csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def csv_series(folder, key, name="training.csv"):
    return [(int(row["step"]), float(row[key])) for row in csv_rows(Path(folder) / name) if row[key]]


def tensorboard_events(folder):
    from tensorboard.backend.event_processing.event_accumulator import STORE_EVERYTHING_SIZE_GUIDANCE as ALL
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), size_guidance=ALL).Reload()


def tensorboard_series(folder, key):
    """TensorBoard keeps scalars as float32."""
    return [(event.step, event.value) for event in tensorboard_events(folder).Scalars(key)]


def wandb_records(folder, kind):
    """The records of one kind in the only offline run under `folder`. The file is a LevelDB log."""
    from wandb.proto.wandb_internal_pb2 import Record

    [path] = Path(folder).glob("**/offline-run-*/*.wandb")
    data, at, payload, found = path.read_bytes(), _WANDB_HEADER, b"", []
    while at + _WANDB_HEADER <= len(data):
        if (room := -at % _WANDB_BLOCK) and room < _WANDB_HEADER:
            at += room
            continue
        _, length, piece = struct.unpack_from("<IHB", data, at)
        at += _WANDB_HEADER + length
        payload += data[at - length : at]
        if piece in (1, 4):  # a whole record, or its last piece
            record, payload = Record.FromString(payload), b""
            if record.WhichOneof("record_type") == kind:
                found.append(getattr(record, kind))
    return found


def _items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def wandb_history(folder):
    return [_items(row.item) for row in wandb_records(folder, "history")]


def wandb_updates(folder, kind):
    """The "config" or the "summary" after all of its updates."""
    return _items(item for record in wandb_records(folder, kind) for item in record.update)


def wandb_series(folder, key, axis="global_step"):
    """The run must have finished, as it has once its process has ended."""
    return [(row[axis], row[key]) for row in wandb_history(folder) if key in row]


def wandb_environment(folder):
    """Variables that keep the client offline, and its files in `folder`."""
    places = {f"WANDB_{name}": str(folder) for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR")}
    return {
        **places,
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
        "NETRC": str(Path(folder) / "netrc"),
    }
