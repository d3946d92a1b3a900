"""Masks a log's text as it is read, so that nothing made from a log can show another writer's secrets."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from ..core.masking import mask
from ..records import keys
from .table import Block, Column, number, objects

LAUNCH_TOKEN = "launch_token"


def masked_parameters(data: dict[str, object]) -> dict[str, object]:
    """The ids that join records to runs, and ranks to jobs, look like secrets but must stay."""
    masked: dict[str, object] = mask(data)
    places = [(data.get(key), masked.get(key)) for key in (keys.SEGMENT_INIT, "profiler")]
    for before, after in [*places, (data, masked)] if keys.RUN_INIT in data else places[:1]:
        if isinstance(before, dict) and isinstance(after, dict):
            after.update({key: before[key] for key in (keys.RUN_ID, LAUNCH_TOKEN) if key in before})
    return masked


def masked_block(block: Block) -> Block:
    """Columns of numbers are not looked at."""
    columns = block.columns
    if any(map(_may_have_text, columns.values())):
        columns = {key: _masked_column(key, values) for key, values in columns.items()}
    step = _masked_column("", block.step)
    return Block(block.position, block.time, step, dict(zip(_shown(tuple(columns)), columns.values())))


@lru_cache(maxsize=256)
def _shown(names: tuple[str, ...]) -> list[str]:
    return list(mask(dict.fromkeys(names)))


def _may_have_text(values: Column) -> bool:
    return isinstance(values, list) or (values is not None and values.dtype.hasobject)


def _masked_column(key: str, values: Any) -> Any:
    if isinstance(values, list):
        return [(rows, _masked_column(key, each)) for rows, each in values]
    return objects([_masked(key, each) for each in values]) if _may_have_text(values) else values


def _masked(key: str, value: Any) -> Any:
    if type(value) is not str:
        return _masked_for_key(key, value)
    return _masked_text(key, value) if number(value) is None else value


def _masked_for_key(key: str, value: Any) -> Any:
    return next(iter(mask({key: value}).values()))


_masked_text = lru_cache(maxsize=256)(_masked_for_key)
