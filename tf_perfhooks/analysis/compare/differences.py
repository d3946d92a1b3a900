"""How two sides were set up differently."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ...core.values import flattened
from ..summary_types import Summary


def differences(base: Sequence[Summary], new: Sequence[Summary]) -> dict[str, dict[str, dict[str, object]]]:
    """By group and key, the two sides' values where they differ. Repeats that disagree give a list."""
    found: dict[str, dict[str, dict[str, object]]] = {"hardware": {}, "versions": {}, "parameters": {}}
    setups = [[_setup(each) for each in side] for side in (base, new)]
    for group, differing in found.items() if base and new else ():
        for key in dict.fromkeys(key for side in setups for setup in side for key in setup[group]):
            one, other = (_distinct([setup[group].get(key) for setup in side]) for side in setups)
            if one != other:
                differing[key] = {"base": one, "new": other}
    return found


def _setup(summary: Summary) -> dict[str, dict[str, object]]:
    hardware = dict(summary.hardware)
    versions = {"": hardware.pop("versions", None), "git_commit": hardware.pop("git_commit", None)}
    settings = {**summary.settings, "model_name": summary.model_name, "world_size": summary.world_size}
    parameters = {**settings, "environment": hardware.pop("environment", None), **summary.parameters}
    return {
        "hardware": flattened(hardware),
        "versions": {key.lstrip("."): value for key, value in flattened(versions).items()},
        "parameters": flattened(parameters),
    }


def _distinct(values: list[object]) -> object:
    by_text = {json.dumps(value): value for value in values}
    return values[0] if len(by_text) == 1 else [by_text[text] for text in sorted(by_text)]
