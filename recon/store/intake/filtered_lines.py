"""Remembers the lines that fail a feed's filter, since any of them may be a void. They are `unused` entries.

| A line that is remembered | Can then                                                                      |
| ------------------------- | ----------------------------------------------------------------------------- |
| Has a watermark           | Void an older version of its row that is yet to come                          |
| Is in a file              | Be told from a line that the file gains, and be missed when the file drops it |

A database's lines are not remembered here, because its tie-out accounts for all of them.
"""

from dataclasses import dataclass

import polars as pl
from polars import col

from recon.feeds.reader import FILTERED
from recon.store.intake.delivery import Delivery
from recon.store.storage.changeset import Changeset, Entries
from recon.store.storage.index import LookupKeys
from recon.store.storage.schema import NTH, VERSION
from recon.store.storage.state import StoreState

NOTED_ROW = "recon_noted_row"  # Beside a line: the number of the entry that remembers it, if there is one.


@dataclass(frozen=True)
class FilteredLines:
    """The `noted` lines of the ids that a delivery has. `same_row` names the columns that say which row one is of."""

    delivery: Delivery
    same_row: list[str]
    noted: pl.DataFrame

    @classmethod
    def find(cls, state: StoreState, delivery: Delivery, ids: LookupKeys) -> "FilteredLines":
        side = delivery.side
        wanted = ids if delivery.database is None else LookupKeys(ids.values.clear())
        return cls(delivery, [ids.column, *state.schema.scope(side), NTH], state.find(side, ["unused"], wanted))

    @property
    def with_watermarks(self) -> pl.DataFrame:
        return self.noted.drop_nulls(VERSION)

    def recall(self, passing: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
        """Return, as lines with negative numbers, those that may void a `passing` line whose row is not `stored`."""
        rivals = self.with_watermarks.join(passing, on=self.same_row, how="semi", nulls_equal=True)
        rivals = rivals.join(stored, on=self.same_row, how="anti", nulls_equal=True)
        said = dict.fromkeys([*self.same_row, "key", "amount", VERSION, "origin"])
        return rivals.select(*said, row=-1 - col("row"), reason=pl.lit(FILTERED))

    def mark_noted(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Add the column `NOTED_ROW`. Each snapshot repeats the one before, so for those the file does not count."""
        files = [] if self.delivery.has_snapshots else ["origin"]
        same = list(dict.fromkeys([*self.same_row, "key", "amount", VERSION, *files]))
        noted = self.noted.select(*same, col("row").alias(NOTED_ROW)).unique(same)
        lines = pl.concat([lines, pl.DataFrame(schema={NTH: pl.Int64})], how="diagonal")
        return lines.join(noted, on=same, how="left", nulls_equal=True, maintain_order="left")

    def note(self, lines: pl.DataFrame, renewed: pl.Series, run: int) -> tuple[Changeset, pl.DataFrame]:
        """Remember the lines that are new, and return which entry each line stands for, as `VersionDiff.held` does.

        The lines whose numbers are `renewed` have just withdrawn a row. They get a new entry, which shows when.
        """
        side, is_in_file = self.delivery.side, col("origin").is_not_null() & (not self.delivery.has_snapshots)
        lines = self.mark_noted(lines.filter(is_in_file | col(VERSION).is_not_null()))
        is_new = col(NOTED_ROW).is_null() | col("row").is_in(renewed.implode())
        new = lines.filter(is_new).with_columns(run=pl.lit(run, pl.Int64))
        stale = self.noted.join(new, left_on="row", right_on=NOTED_ROW, how="semi")
        row = pl.when(is_new).then("row").otherwise(NOTED_ROW)
        held = lines.filter(is_in_file).select("origin", row, "date", is_payment=False, is_unchanged=True)
        return Changeset([Entries(side, "unused", new)], [Entries(side, "unused", stale)]), held
