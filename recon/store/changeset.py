"""A `Changeset` is what a run or a decision does to a store, as a value. Making one writes nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from recon.paths import FileStamp
from recon.schema import Side, Status
from recon.store.metadata import Metadata
from recon.store.segments import ADDRESS


class Entries(NamedTuple):
    """Some entries of one stored table."""

    side: Side
    status: Status
    rows: pl.DataFrame


class Receipt(NamedTuple):
    """Valid rows that a feed has brought into the books or, with a `sign` of -1, replaced."""

    side: Side
    rows: pl.DataFrame
    sign: int = 1


class DeliveredFile(NamedTuple):
    """A file that has been read, and need not be again while its stamp stays the same."""

    side: Side
    origin: str  # Its path from the store's folder.
    stamp: FileStamp
    checksum: int


@dataclass(frozen=True)
class Counts:
    """What happened to how many rows, for the run record."""

    versions: Counter[tuple[Side, str]] = field(default_factory=Counter)  # By side and the record's name: `rows_new`.
    matched_by_rule: Counter[str] = field(default_factory=Counter)
    opened: int = 0
    closed: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.versions + other.versions,
            self.matched_by_rule + other.matched_by_rule,
            self.opened + other.opened,
            self.closed + other.closed,
        )


@dataclass(frozen=True)
class Changeset:
    """The entries, files and metadata that a run or a decision adds and removes.

    Entries are never edited. A row that moves, as from open to matched, is removed from one table and added to another.
    """

    added: Sequence[Entries] = ()  # Columns of their table that they lack are null.
    removed: Sequence[Entries] = ()  # As a `StoreState` gave them, with their addresses.
    received: Sequence[Receipt] = ()
    metadata: Metadata | None = None  # What the metadata becomes, if it changes.
    files: Sequence[DeliveredFile] = ()
    decisions: Sequence[Mapping[str, Any]] = ()  # For the log of decisions.
    counts: Counts = field(default_factory=Counts)

    def then(self, later: "Changeset") -> "Changeset":
        """Return the net effect of these changes followed by others.

        An entry that these add has no address yet. If the later ones remove it again, it is simply never written.
        """
        added, removed = list(self.added), list(self.removed)
        for side, status, rows in later.removed:
            for number, earlier in enumerate(added):
                if (earlier.side, earlier.status) == (side, status) and rows[ADDRESS].has_nulls():
                    cancels = rows[ADDRESS].is_null() & rows["row"].is_in(earlier.rows["row"].implode())
                    is_cancelled = earlier.rows["row"].is_in(rows["row"].filter(cancels).implode())
                    added[number], rows = (
                        Entries(side, status, earlier.rows.filter(~is_cancelled)),
                        rows.filter(~cancels),
                    )
            removed.append(Entries(side, status, rows))
        return Changeset(
            [entries for entries in (*added, *later.added) if entries.rows.height],
            [entries for entries in removed if entries.rows.height],
            [*self.received, *later.received],
            later.metadata or self.metadata,
            [*self.files, *later.files],
            [*self.decisions, *later.decisions],
            self.counts + later.counts,
        )


def split_by_status(side: Side, rows: pl.DataFrame) -> list[Entries]:
    """Sort rows that have a `status` column into the entries of their tables."""
    return [Entries(side, status, part) for (status,), part in rows.partition_by("status", as_dict=True).items()]
