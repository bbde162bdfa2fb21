"""How much memory rows need, and how much they may have."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from recon.errors import ReconError
from recon.matching import Rule
from recon.partitions.available import available_bytes, resident_bytes
from recon.partitions.resources import Resources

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
