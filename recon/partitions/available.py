"""Asks the operating system how much memory there is."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")
_ASSUMED_BYTES = 4 * 10**9  # Where the system does not say.
# For each version of control groups: its folder, the files of limit and use, and the prefix of its statistics.
_VERSION_1 = ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_VERSION_2 = ("sys/fs/cgroup", "memory.max", "memory.current", "")


def available_bytes(root: Path = _ROOT) -> int:
    """What this process can still take, from the machine and from every container it is in."""
    if (kilobytes := _number(_text(root / "proc/meminfo"), "MemAvailable:")) is not None:
        return min([kilobytes * 1024, *_room_in_containers(root)])
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    except (AttributeError, ValueError, OSError):
        return _ASSUMED_BYTES


def resident_bytes() -> int:
    """What this process holds now; 0 where the system does not say."""
    return (_number(_text(_ROOT / "proc/self/status"), "VmRSS:") or 0) * 1024


def _room_in_containers(root: Path) -> Iterator[int]:
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        home, limit_file, usage_file, prefix = _VERSION_1 if controllers else _VERSION_2
        group = PurePosixPath(name.lstrip("/"))
        for folder in (root / home / level for level in (group, *group.parents)):
            if (limit := _number(_text(folder / limit_file))) is not None and limit < 2**60:
                # Cached files count as used, but give way.
                statistics = _text(folder / "memory.stat")
                cached = sum(_number(statistics, f"{prefix}{kind}_file ") or 0 for kind in ("active", "inactive"))
                yield max(limit - (_number(_text(folder / usage_file)) or 0) + cached, 0)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _number(text: str, label: str = "") -> int | None:
    found = re.search(rf"^{label}\s*(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None
