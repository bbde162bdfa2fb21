"""How much memory rows need, and how much they may have."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import polars as pl

from recon.errors import ReconError
from recon.matching.rule import Rule
from recon.options import validate_options
from recon.paths import is_url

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


_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Resources:
    memory_limit: str | int | None = None
    executor: Executor | None = None
    scheduler: str | None = field(default=None, repr=False)
    temp_dir: str | os.PathLike[str] | None = None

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
        if not (size := _SIZE.fullmatch(self.memory_limit)):
            raise ReconError(f"memory_limit must be a size such as '4GB' or '512MiB', not {self.memory_limit!r}.")
        number, prefix, is_binary = size.groups()
        return int(Decimal(number) * (1024 if is_binary else 1000) ** " kmgt".index((prefix or " ").lower()))

    @property
    def has_workers(self) -> bool:
        return self.executor is not None or self.scheduler is not None


# The peak of a pass, from reading to writing: so much for each row, and so many copies of the rows' values.
_BYTES_PER_ROW = 220
_COPIES = 2
_CROSSING_FACTOR = 1.5  # Rules that cross keys also hold clues and candidates.

_BUFFER_BYTES = 150 * 10**6  # Polars' reading ahead and writing behind, and code not yet loaded.
_STREAM_BYTES = 700 * 10**6  # What Polars reads ahead in a stream, and a batch.
LEAST_BYTES = 32 * 10**6  # Smaller steps would save nothing beside Python and its libraries.
_AMPLE_STEP_BYTES = 600 * 10**6  # Larger steps are no faster.
_MOST_LANES = 4  # A pass uses several cores by itself.
_FEWEST_PARTITIONS = 4
# Each batch leaves a piece in each partition, and every piece costs some time and some memory to keep track of.
_MOST_PARTITIONS = (400, 1000)  # Under a small limit, and under any.
_AMPLE_PIECES = 50_000
_BYTES_PER_PIECE = 900


class Size(NamedTuple):
    rows: int
    bytes: int  # Of their values.

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Size":
        return cls(frame.height, int(frame.estimated_size()))

    @classmethod
    def total(cls, sizes: Iterable["Size"]) -> "Size":
        return cls(*map(sum, zip((0, 0), *sizes, strict=True)))

    @property
    def need(self) -> int:
        """Bytes of memory, to take these rows through the engine."""
        return _BYTES_PER_ROW * self.rows + _COPIES * self.bytes

    def under(self, rules: Iterable[Rule]) -> "Size":
        """As many rows, weighted by what these rules make of them."""
        if all(rule.is_keyed for rule in rules):
            return self
        return Size(self.rows, self.bytes + int(self.need * (_CROSSING_FACTOR - 1)) // _COPIES)


@dataclass(frozen=True)
class Budget:
    room: int  # Bytes that a run may add to what the process holds.
    wording: str  # The limit, for messages.

    @classmethod
    def of(cls, resources: Resources) -> "Budget":
        if (limit := resources.limit_bytes) is None:
            free = available_bytes()
            return cls(free * 4 // 5, f"the {shown(free)} of memory available")
        # A process that is past the limit already cannot keep to it, but can still work in small steps.
        return cls(max(limit - resident_bytes() - _BUFFER_BYTES, limit // 4), f"the memory limit of {shown(limit)}")

    @property
    def most(self) -> int:
        """The need of the largest pass that is allowed, running alone."""
        return max(self.room, LEAST_BYTES)

    @property
    def lanes(self) -> int:
        """How many steps run side by side."""
        return min(pl.thread_pool_size(), _MOST_LANES, self.most // LEAST_BYTES)

    @property
    def streams(self) -> int:
        """How many files may be streamed side by side."""
        return max(min(self.lanes, self.most // _STREAM_BYTES), 1)

    @property
    def lane(self) -> int:
        """The need of the largest step that may run beside others."""
        return self.most // self.lanes

    def step(self, whole: Size) -> int:
        """The need to aim at for each partition. Large inputs take long steps, to keep their number down."""
        return max(min(self.lane * 2 // 3, self.most // 3, max(_AMPLE_STEP_BYTES, whole.need // 200)), 1)

    def batch(self, whole: Size) -> int:
        """The need to aim at for each batch of the input. Small ones are quicker, until they make too many pieces."""
        return max(int(self.step(whole) * min(max(self.partitions(whole) ** 2 / _AMPLE_PIECES, 0.4), 1)), 1)

    def partitions(self, whole: Size) -> int:
        most = min(max(math.isqrt(self.most // 4 // _BYTES_PER_PIECE), _MOST_PARTITIONS[0]), _MOST_PARTITIONS[1])
        if (count := math.ceil(whole.need / self.step(whole))) > most:
            raise ReconError(
                f"{whole.rows:,} rows would take {count:,} partitions under {self.wording}, and the most is "
                f"{most:,}. Allow more memory, or reconcile a shorter period."
            )
        return max(count, _FEWEST_PARTITIONS)

    def check_crossing(self, rule: Rule, size: Size) -> None:
        """Raise unless the rows left for a rule that crosses keys fit."""
        if size.need > self.most:
            raise self.refusal(
                f"The rule {rule.name!r} crosses keys, and the rules before it leave it",
                size,
                "Raise the memory limit, put more keyed rules before it, or reconcile a shorter period.",
            )

    def refusal(self, what: str, size: Size, advice: str) -> ReconError:
        return ReconError(
            f"{what} {size.rows:,} rows, which must be in memory together. They need about {shown(size.need)}, "
            f"and {self.wording} leaves {shown(self.most)}. {advice}"
        )


def shown(size: int) -> str:
    unit = min((len(str(size)) - 1) // 3, 4)
    return f"{size / 1000**unit:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[unit]}"
