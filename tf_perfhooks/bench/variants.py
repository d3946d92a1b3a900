"""A benchmark, and the variants that its parameters make of it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..core.masking import MASK, is_secret, mask, mask_text
from .commands import OUT, Expander, masked, process_count
from .expressions import Expression
from .phases import PhaseSet
from .scrape import Metric

_LONGEST_FOLDER = 120


class Derived(NamedTuple):
    name: str
    expression: Expression
    reduction: str


@dataclass(frozen=True)
class Benchmark:
    name: str
    cmd: str = ""
    rows: tuple[Mapping[str, str], ...] = ({},)
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    timeout: float | None = None
    data: tuple[Metric, ...] = ()
    #: Each comes after those that it uses.
    derived: tuple[Derived, ...] = ()
    phases: PhaseSet = field(default=PhaseSet("", ()))
    #: Whether it is a size of a scaling sweep, and so must give the throughput of all its processes.
    scaling: bool = False


class Launch(NamedTuple):
    words: list[str]
    env: dict[str, str]
    #: The variables that are not set, each with the key that names it.
    unset: dict[str, str]


@dataclass(frozen=True)
class Variant:
    benchmark: Benchmark
    parameters: Mapping[str, str]
    name: str
    #: One path component, whatever the name holds, and no other variant's.
    folder: str

    def launch(self, out: str = f"{{{OUT}}}", environment: Mapping[str, str] = os.environ) -> Launch:
        """What to run. `env` sees the caller's variables, and `cmd` sees those and `env`."""
        parameters = {**self.parameters, OUT: out}
        outer = Expander(parameters, environment)
        env = {name: outer.text(value) for name, value in self.benchmark.env.items()}
        inner = Expander(parameters, {**environment, **env} if env else environment)
        words = inner.words(self.benchmark.cmd)
        return Launch(words, env, {**dict.fromkeys(inner.unset, "cmd"), **dict.fromkeys(outer.unset, "env")})

    def processes(self) -> int:
        return process_count(self.launch().words)

    def record(self) -> dict[str, Any]:
        """What may be stored: no variable is expanded, and no secret is in it."""
        parameters = _masked_parameters(self.parameters)
        expander = Expander({**parameters, OUT: f"{{{OUT}}}"}, {})
        return {
            "name": self.name,
            "benchmark": self.benchmark.name,
            "parameters": parameters,
            "command": masked(expander.words(self.benchmark.cmd)),
            "env": mask({name: expander.text(value) for name, value in self.benchmark.env.items()}),
        }


def expand(benchmarks: Iterable[Benchmark]) -> list[Variant]:
    """The variants in order, named `<benchmark>_<key>_<value>...` with the keys sorted."""
    variants = []
    names: dict[str, int] = {}
    folders: dict[str, int] = {}
    for benchmark in benchmarks:
        for row in benchmark.rows:
            pairs = sorted(_masked_parameters(row).items())
            name = _unique("_".join([benchmark.name, *(word for pair in pairs for word in pair)]), names)
            folder = re.sub(r"[^\w.+=,@-]|^[.-]|^(?=results\.)|^$", "_", name, flags=re.ASCII)
            variants.append(Variant(benchmark, row, name, _unique(folder[:_LONGEST_FOLDER], folders)))
    return variants


def _masked_parameters(row: Mapping[str, str]) -> dict[str, str]:
    return {
        key: MASK if is_secret(key) and value.lower() not in ("true", "false") else mask_text(value)
        for key, value in row.items()
    }


def _unique(wanted: str, taken: dict[str, int]) -> str:
    """Adds a number to a name that is taken, in any case of its letters, as some file systems see it."""
    name, key = wanted, wanted.casefold()
    while name.casefold() in taken:
        taken[key] += 1
        name = f"{wanted}_{taken[key]}"
    taken[name.casefold()] = 1
    return name
