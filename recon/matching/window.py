"""How far apart in time rows may be."""

from dataclasses import dataclass

from recon.errors import ReconError

MOST_DAYS = 4_000_000  # More than lie between the years 1 and 9999.

Days = int | tuple[int, int]


@dataclass(frozen=True)
class Window:
    """The gaps allowed, as target day minus source day."""

    earliest: int
    latest: int

    @classmethod
    def of(cls, days: Days) -> "Window":
        earliest, latest = (-days, days) if isinstance(days, int) else days
        if not -MOST_DAYS <= earliest <= latest <= MOST_DAYS:
            raise ReconError(f"days must be from 0 to {MOST_DAYS:,}, or a pair (earliest, latest), not {days!r}.")
        return cls(earliest, latest)
