"""What the engine is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from recon.errors import ReconError

MOST_ROWS = 2**31 - 1  # Codes and counts are 32 bits wide.

BothSides = Sequence[pl.DataFrame]  # The source's frame, then the target's.


@dataclass(frozen=True)
class Books:
    """Rows as `recon.feeds.Reader` gives them, each frame in ascending order of `row`.

    Args:
        accepted: The rows to match and classify.
        rejected: Unreadable rows, for the tables and for the note `counterpart_rejected`.
        matched: Rows matched before. Classification sees them; rules and tables do not.
            They need only `key`, `amount`, `currency`, `date` and the `by` columns.
        apart: `side`, `row` and `group`. Rows that share a group are not matched with one another.
    """

    accepted: BothSides
    rejected: BothSides = ()
    matched: BothSides = ()
    apart: pl.DataFrame | None = None

    def __post_init__(self) -> None:
        if (rows := sum(frame.height for frame in (*self.accepted, *self.matched))) > MOST_ROWS:
            raise ReconError(f"{rows:,} rows are more than the {MOST_ROWS:,} that one pass can hold.")
