"""What a container or a batch system allows this process, from Linux's control groups (v1 and v2)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def cpu_quota(root: Path) -> float | None:
    """How many CPUs' worth of time the process may have, or None for no limit."""
    return min(_cpu_quotas(root).values(), default=None)


def cpu_quota_folder(root: Path) -> Path | None:
    """The group whose quota is the tightest."""
    quotas = _cpu_quotas(root)
    return min(quotas, key=quotas.__getitem__, default=None)


def throttled_seconds(folder: Path) -> float | None:
    """For how long a group has been stopped for using up its quota, summed over the CPUs."""
    words = _words(folder, "cpu.stat")
    for name, per_second in (("throttled_usec", 1e6), ("throttled_time", 1e9)):
        if name in words:
            return int(words[words.index(name) + 1]) / per_second
    return None


def _cpu_quotas(root: Path) -> dict[Path, float]:
    quotas = {}
    for folder in _folders(root, "cpu"):
        words = _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(words) == 2 and all(map(str.isdecimal, words)):
            quotas[folder] = int(words[0]) / int(words[1])
    return quotas


def memory_limit(root: Path) -> int | None:
    """In bytes."""
    return min(_memory_limits(root).values(), default=None)


def memory_left(root: Path) -> Iterator[tuple[int, int]]:
    """For each group with a limit, the bytes that are left and the limit. Cached files count as free."""
    for folder, limit in _memory_limits(root).items():
        for used in _words(folder, "memory.current", "memory.usage_in_bytes"):
            counts = _counts(folder, "memory.stat")
            cached = (
                counts.get(f"total_{name}", counts.get(name, 0)) for name in ("active_file", "inactive_file")
            )
            yield min(max(limit - int(used) + sum(cached), 0), limit), limit


def oom_kills(root: Path) -> int | None:
    """How many processes the kernel has killed for memory, in the group that sets the limit or in our own."""
    limits = _memory_limits(root)
    for folder in [*sorted(limits, key=limits.__getitem__), *_folders(root, "memory")]:
        if (kills := _counts(folder, "memory.events", "memory.oom_control").get("oom_kill")) is not None:
            return kills
    return None


def _memory_limits(root: Path) -> dict[Path, int]:
    """Version 1 spells "no limit" as a number near 2**63."""
    return {
        folder: int(word)
        for folder in _folders(root, "memory")
        for word in _words(folder, "memory.max", "memory.limit_in_bytes")
        if word.isdecimal() and int(word) < 2**62
    }


def _counts(folder: Path, *names: str) -> dict[str, int]:
    words = _words(folder, *names)
    return {name: int(count) for name, count in zip(words[::2], words[1::2]) if count.isdecimal()}


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """The process's group and all above it: any of them may set the limit, and a container sees only some."""
    for line in _words(root, "proc/self/cgroup"):
        if line.count(":") >= 2:
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / "sys/fs/cgroup" / (controllers and controller)
                group = Path(path.lstrip("/"))
                yield from (mount / level for level in (group, *group.parents))


def _words(folder: Path, *names: str) -> list[str]:
    words = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text(errors="replace").split()
    return words
