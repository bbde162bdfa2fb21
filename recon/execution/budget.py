"""What a run may use, how much memory rows need, and how large its steps may therefore be."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PurePosixPath

import polars as pl

from recon import tuning
from recon.connectors.base import Size
from recon.display import format_bytes
from recon.errors import ReconError
from recon.matching.rule import Rule
from recon.options import validate_options
from recon.paths import Location, is_url

# The peak of a pass, from reading to writing, is so much for each row and so many copies of the rows' values.
_BYTES_PER_ROW = 220
_COPIES = 2
_CROSSING_FACTOR = 1.5  # Rules that cross keys also hold tokens and candidates.

_BUFFER_BYTES = 150 * 10**6  # Polars' reading ahead and writing behind, and code that is not loaded yet.
_STREAM_BYTES = 700 * 10**6  # What Polars reads ahead in a stream, and one chunk.
_AMPLE_STEP_BYTES = 600 * 10**6  # Larger steps are no faster.
_MAX_WORKER_SLOTS = 4  # A pass uses several cores by itself.

# Each chunk leaves a block in each partition, and every block costs some time and some memory to keep track of.
MIN_PARTITIONS = 4
_MAX_PARTITIONS_UNDER_SMALL_LIMIT, _MAX_PARTITIONS = 400, 1000
_AMPLE_BLOCKS = 50_000
_BYTES_PER_BLOCK = 900

# pydantic's `ByteSize` would take "1,5GB" for one byte, and does not know Kubernetes' "4Gi".
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a run may use: memory, a place for temporary files, and other machines."""

    memory_limit: str | int | None = None
    executor: Executor | None = None
    scheduler: str | None = field(default=None, repr=False)
    temp_dir: Location | None = None

    def __post_init__(self) -> None:
        validate_options(self)
        if self.limit_bytes is not None and self.limit_bytes <= 0:
            raise ReconError(f"memory_limit must be above zero, not {self.memory_limit!r}.")
        if self.executor is not None and self.scheduler is not None:
            raise ReconError("Give either an executor or a scheduler, not both.")
        if self.temp_dir is not None and is_url(self.temp_dir):
            raise ReconError("temp_dir must be a folder, not a URL. On a cluster, use one that every worker mounts.")

    @property
    def limit_bytes(self) -> int | None:
        if not isinstance(self.memory_limit, str):
            return self.memory_limit
        size = _SIZE.fullmatch(self.memory_limit)
        if not size:
            raise ReconError(f"memory_limit must be a size such as '4GB' or '512MiB', not {self.memory_limit!r}.")
        number, prefix, is_binary = size.groups()
        return int(Decimal(number) * (1024 if is_binary else 1000) ** " kmgt".index((prefix or " ").lower()))

    @property
    def has_workers(self) -> bool:
        return self.executor is not None or self.scheduler is not None


def peak_bytes(size: Size, rules: Iterable[Rule] = ()) -> int:
    """Estimate the memory that it takes to put so many rows through the engine."""
    peak = _BYTES_PER_ROW * size.rows + _COPIES * size.bytes
    return peak if all(rule.is_keyed for rule in rules) else int(peak * _CROSSING_FACTOR)


@dataclass(frozen=True)
class Budget:
    """The memory that a run may add to what the process holds. All of its measures are of `peak_bytes`."""

    room: int
    wording: str  # The limit, for messages.

    @classmethod
    def measure(cls, resources: Resources) -> "Budget":
        limit = resources.limit_bytes
        if limit is None:
            free = available_bytes()
            return cls(free * 4 // 5, f"the {format_bytes(free)} of memory available")
        # A process that is past the limit already cannot keep to it, but can still work in small steps.
        room = max(limit - _resident_bytes() - _BUFFER_BYTES, limit // 4)
        return cls(room, f"the memory limit of {format_bytes(limit)}")

    @property
    def max_pass(self) -> int:
        """The largest pass that is allowed, running alone."""
        return max(self.room, tuning.MIN_STEP_BYTES)

    @property
    def worker_slots(self) -> int:
        """How many steps run side by side."""
        return min(pl.thread_pool_size(), _MAX_WORKER_SLOTS, self.max_pass // tuning.MIN_STEP_BYTES)

    @property
    def stream_slots(self) -> int:
        """How many files may be streamed side by side."""
        return max(min(self.worker_slots, self.max_pass // _STREAM_BYTES), 1)

    @property
    def max_slot(self) -> int:
        """The largest step that may run beside others."""
        return self.max_pass // self.worker_slots

    def partition_bytes(self, whole: Size) -> int:
        """Return what to aim at for each partition. Large inputs take large ones, to keep their number down."""
        ample = max(_AMPLE_STEP_BYTES, peak_bytes(whole) // 200)
        return max(min(self.max_slot * 2 // 3, self.max_pass // 3, ample), 1)

    def chunk_rows(self, side: Size, whole: Size) -> int:
        """Return how many rows of a side to spill at a time.

        Small chunks are quicker, until they make too many blocks.
        """
        fraction = min(max(self.count_partitions(whole) ** 2 / _AMPLE_BLOCKS, 0.4), 1)
        return max(int(self.partition_bytes(whole) * fraction) * side.rows // max(peak_bytes(side), 1), 1)

    def count_partitions(self, whole: Size) -> int:
        affordable = math.isqrt(self.max_pass // 4 // _BYTES_PER_BLOCK)
        most = min(max(affordable, _MAX_PARTITIONS_UNDER_SMALL_LIMIT), _MAX_PARTITIONS)
        count = math.ceil(peak_bytes(whole) / self.partition_bytes(whole))
        if count > most:
            raise ReconError(
                f"{whole.rows:,} rows would take {count:,} partitions under {self.wording}, and the most is "
                f"{most:,}. Allow more memory, or reconcile a shorter period."
            )
        return max(count, MIN_PARTITIONS)

    def check_crossing(self, rule: Rule, size: Size) -> None:
        """Raise unless the rows left for a rule that crosses keys fit."""
        self.check_fits(
            f"The rule {rule.name!r} crosses keys, and the rules before it leave it",
            size.rows,
            peak_bytes(size, [rule]),
            "Raise the memory limit, put more keyed rules before it, or reconcile a shorter period.",
        )

    def check_fits(self, what: str, rows: int, peak: int, advice: str) -> None:
        """Raise unless some rows that must be in memory together can be."""
        if peak > self.max_pass:
            raise ReconError(
                f"{what} {rows:,} rows, which must be in memory together. They need about {format_bytes(peak)}, "
                f"and {self.wording} leaves {format_bytes(self.max_pass)}. {advice}"
            )


_ROOT = Path("/")
_ASSUMED_BYTES = 4 * 10**9  # For a system that does not say.
# For each version of control groups: its folder, the files of limit and use, and the prefix of its statistics.
_CGROUP_1 = ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_CGROUP_2 = ("sys/fs/cgroup", "memory.max", "memory.current", "")


def available_bytes(root: Path = _ROOT) -> int:
    """Return what this process can still take, from the machine and from every container that it is in."""
    kilobytes = _read_number(root / "proc/meminfo", "MemAvailable:")
    if kilobytes is not None:
        return min([kilobytes * 1024, *_room_in_containers(root)])
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    except (AttributeError, ValueError, OSError):
        return _ASSUMED_BYTES


def _resident_bytes() -> int:
    return (_read_number(_ROOT / "proc/self/status", "VmRSS:") or 0) * 1024


def _room_in_containers(root: Path) -> Iterator[int]:
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        home, limit_file, usage_file, prefix = _CGROUP_1 if controllers else _CGROUP_2
        group = PurePosixPath(name.lstrip("/"))
        for folder in (root / home / level for level in (group, *group.parents)):
            limit = _read_number(folder / limit_file)
            if limit is not None and limit < 2**60:
                # Cached files count as used, but give way.
                kinds = (f"{prefix}active_file ", f"{prefix}inactive_file ")
                cached = sum(_read_number(folder / "memory.stat", kind) or 0 for kind in kinds)
                yield max(limit - (_read_number(folder / usage_file) or 0) + cached, 0)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _read_number(path: Path, label: str = "") -> int | None:
    found = re.search(rf"^{label}\s*(\d+)", _read_text(path), re.MULTILINE)
    return int(found[1]) if found else None
