"""Remembers the lines that fail a feed's filter, since any of them may be a void. They are `unused` entries.

| A line that is remembered | Can then                                                                      |
| ------------------------- | ----------------------------------------------------------------------------- |
| Has a watermark           | Void an older version of its row that is yet to come                          |
| Is in a file              | Be told from a line that the file gains, and be missed when the file drops it |

A line that its file drops stays as a **trace**: an entry without a run or a watermark. It voids nothing, and only shows
that the line is no news if it comes back, as when a file was read half-written.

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

_NOTED_ROW = "recon_noted_row"  # Beside a line: the number of the entry that remembers it, if there is one.

is_new_in_file = col("recon_is_new_in_file")  # The line's file was read before, and had no filtered line of its row.


def is_like_row(line: str, row: str) -> pl.Expr:
    """Mark the filtered lines that are of a row, given the prefixes of the line's columns and of the row's.

    Filters also keep out other accounts' rows, which may have the same ids. So a line must have the row's reference or
    its amount. Or it has lost the row's reference and its date too, and so can be no payment of its own.
    """
    key, amount, day = (col(f"{line}{name}") for name in ("key", "amount", "date"))
    is_blanked = key.is_null() & day.is_null() & col(f"{row}key").is_not_null()
    return ((key == col(f"{row}key")) | (amount == col(f"{row}amount")) | is_blanked).fill_null(False)


def is_later(version: pl.Expr, other: pl.Expr, otherwise: pl.Expr) -> pl.Expr:
    """Watermarks say which of two lines is the later, if both have one and they differ."""
    return pl.when(version != other).then(version > other).otherwise(otherwise)


def leave_traces(delivery: Delivery, dropped: pl.DataFrame) -> Entries:
    """Return the traces of some entries that their files have dropped. A snapshot is all news, and needs none."""
    traces = dropped.clear() if delivery.has_snapshots else dropped
    return Entries(
        delivery.side, "unused", traces.with_columns(pl.lit(None, pl.Int64).alias(it) for it in ("run", VERSION))
    )


@dataclass(frozen=True)
class FilteredLines:
    """The `noted` lines of the ids that a delivery has. `same_row` names the columns that say which row one is of.

    `edited` are the origins of the delivery's edited files, if their last reading noted their filtered lines.
    """

    delivery: Delivery
    same_row: list[str]
    noted: pl.DataFrame
    edited: list[str]

    @classmethod
    def find(cls, state: StoreState, delivery: Delivery, ids: LookupKeys) -> "FilteredLines":
        side = delivery.side
        wanted = ids if delivery.database is None else LookupKeys(ids.values.clear())
        first, end = state.metadata.notes_filtered_from[side], state.metadata.next_row[side]
        had = {it.label: it.before.rows for it in delivery.inbox.with_news if it.before is not None}
        edited = [label for label, rows in had.items() if not first or (rows and rows.overlaps(first, end))]
        return cls(delivery, state.schema.same_row(side, ids.column), state.find(side, ["unused"], wanted), edited)

    @property
    def with_watermarks(self) -> pl.DataFrame:
        return self.noted.drop_nulls(VERSION)

    def recall(self, passing: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
        """Return, as lines with negative numbers, those that may void a `passing` line whose row is not `stored`."""
        rivals = self.with_watermarks.join(passing, on=self.same_row, how="semi", nulls_equal=True)
        rivals = rivals.join(stored, on=self.same_row, how="anti", nulls_equal=True)
        said = dict.fromkeys([*self.same_row, "key", "amount", "date", VERSION, "origin"])
        return rivals.select(*said, row=-1 - col("row"), reason=pl.lit(FILTERED))

    def mark_new_in_file(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Add the column `is_new_in_file`."""
        same = [*self.same_row, "origin"]
        seen = self.noted.select(*same, recon_is_new_in_file=False).unique(same)
        lines = lines.join(seen, on=same, how="left", nulls_equal=True, maintain_order="left")
        is_edited = col("origin").cast(pl.String).is_in(self.edited).fill_null(False)
        return lines.with_columns(is_new_in_file.fill_null(is_edited))

    def _mark_noted(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Add the column `_NOTED_ROW`. Each snapshot repeats the one before, so for those the file does not count."""
        files = [] if self.delivery.has_snapshots else ["origin"]
        same = list(dict.fromkeys([*self.same_row, "key", "amount", VERSION, *files]))
        noted = self.noted.drop_nulls("run").select(*same, col("row").alias(_NOTED_ROW)).unique(same)
        lines = pl.concat([lines, pl.DataFrame(schema={NTH: pl.Int64})], how="diagonal")
        return lines.join(noted, on=same, how="left", nulls_equal=True, maintain_order="left")

    def note(self, lines: pl.DataFrame, renewed: pl.Series, run: int) -> tuple[Changeset, pl.DataFrame]:
        """Remember the lines that are new, and return which entry each line stands for, as `VersionDiff.held` does.

        The lines whose numbers are `renewed` have just withdrawn a row. They get a new entry, which shows when. Of a
        snapshot's lines, only these and those with a watermark are remembered.
        """
        side, is_in_file, is_renewed = (
            self.delivery.side,
            col("origin").is_not_null(),
            col("row").is_in(renewed.implode()),
        )
        is_wanted = col(VERSION).is_not_null() | (is_in_file & (is_renewed | (not self.delivery.has_snapshots)))
        lines = self._mark_noted(lines)
        is_new = is_wanted & (col(_NOTED_ROW).is_null() | is_renewed)
        new = lines.filter(is_new).with_columns(run=pl.lit(run, pl.Int64))
        stale = self.noted.join(new, left_on="row", right_on=_NOTED_ROW, how="semi")
        row = pl.when(is_new).then("row").otherwise(_NOTED_ROW)
        held = lines.filter(is_in_file).select("origin", row, "date", is_payment=False, is_unchanged=True)
        return Changeset([Entries(side, "unused", new)], [Entries(side, "unused", stale)]), held.drop_nulls("row")
