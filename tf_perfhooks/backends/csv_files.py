"""Records as CSV files: `training.csv`, `validation.csv` and their like."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..core.errors import Warnings
from ..records.kinds import RecordKind, record_kind
from .base import Backend, CopiedAsSettings, RecordOutbox, Verbosity, local_path
from .csv_table import CsvTable, cells
from .steps import parts_of

_INT = frozenset({int})
# Each kind's file, and the columns that take the parts of its step.
_FILES = {
    RecordKind.TRAIN: ("training.csv", ("epoch", "step")),
    RecordKind.EVAL: ("validation.csv", ("epoch", "step", "batch")),
    RecordKind.PREDICT: ("prediction.csv", ("epoch", "step", "batch")),
    RecordKind.EPOCH: ("epochs.csv", ("epoch",)),
    RecordKind.SYSTEM: ("system.csv", ()),
    RecordKind.SUMMARY: ("summary.csv", ()),
    RecordKind.LABELLED: ("summary.csv", ("label",)),
}


class CSVBackend(CopiedAsSettings, Backend):
    """Appends a row for each record to the file of its kind in `folder`."""

    inline = True
    _OPEN_STATE = ("_tables",)

    def __init__(self, folder: str | os.PathLike[str], verbosity: int = Verbosity.VERBOSE) -> None:
        super().__init__(verbosity)
        self.folder = local_path(folder)
        self._reset()

    def _reset(self) -> None:
        warnings = Warnings()
        self._tables = {
            name: RecordOutbox(CsvTable(os.path.join(self.folder, name), warnings), warnings)
            for name, _ in _FILES.values()
        }

    def log(self, timestamp: datetime, elapsedtime: float, step: Any, data: Mapping[str, Any]) -> None:
        if not (file := _FILES.get(record_kind(step, data))):
            return
        name, step_columns = file
        parts = step if type(step) is tuple and _INT.issuperset(map(type, step)) else parts_of(step)
        if len(parts) != len(step_columns):
            if len(parts) < len(step_columns):  # a bare step has no epoch
                parts = [None, *parts]
            elif len(parts) > 3:
                parts = [*parts[:2], list(parts[2:])]
            parts = parts[: len(step_columns)]
        own = (*step_columns, "timestamp")
        if any(map(data.__contains__, own)):
            data = {f"user_{key}" if key in own else key: value for key, value in data.items()}
        row = (*own, *data), cells([*parts, timestamp.timestamp(), *data.values()])
        self._tables[name].put(row, step, data)

    def flush(self) -> None:
        for table in self._tables.values():
            table.close()
