"""A `Changeset` is what a run or a decision does to a store, as a value. Making one writes nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from recon.connectors.statements.earlier import Span
from recon.schema import Side
from recon.store.storage.metadata import Metadata
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import SINCE, StoredTable
from recon.store.storage.segments import ADDRESS

KEPT_SINCE = "recon_kept_since"  # Marks an added entry that is a removed one over again, and says since when.


class Entries(NamedTuple):
    """Some entries of one stored table."""

    side: Side
    status: StoredTable
    rows: pl.DataFrame


class Receipt(NamedTuple):
    """Valid rows that a feed has brought into the books or, with a `sign` of -1, replaced."""

    side: Side
    rows: pl.DataFrame
    sign: int = 1


class Stamp(NamedTuple):
    """What can be known of a file without opening it."""

    size: int
    modified_ns: int
    tag: str | None  # It changes with any write, even one that keeps the other two.


@dataclass(frozen=True)
class StatementCopy:
    """A bank statement file as the store keeps it."""

    feed: int  # Its feed's place among those of its side.
    member: str  # Such as `/march.xml` for a member of an archive, and else empty.
    data: bytes  # Gzipped.
    spans: Sequence[Span] = ()


@dataclass(frozen=True)
class DeliveredFile:
    """A file that has been read, and need not be again while its stamp stays the same."""

    side: Side
    origin: str  # Its path from the store's folder, or its URL.
    stamp: Stamp
    checksum: int
    rows: Ranges | None = None  # The numbers of the rows that it has. Format 1 did not keep them.
    has_rolled: bool = False  # It has been seen to drop its oldest days as it gained new ones.
    is_empty: bool = False  # It has no rows now, and `rows` are those that it had before.
    sha256: str | None = None  # A close is bound to this. Format 1 kept none, and a web server's file has none.
    statements: Sequence[StatementCopy] = ()  # The copies that are to be added.
    replaces_statements: int | None = None  # The checksum of its earlier version, if the copies of that are to go.


@dataclass(frozen=True)
class Counts:
    """What happened to how many rows, for the run record."""

    versions: Counter[tuple[Side, str]] = field(default_factory=Counter)  # By side and the record's name: `rows_new`.
    matched_by_rule: Counter[str] = field(default_factory=Counter)
    opened: int = 0
    closed: int = 0
    doubts: tuple[str, ...] = ()  # See `doubts.py`.

    def __add__(self, other: "Counts") -> "Counts":
        matched_by_rule = self.matched_by_rule.copy()
        matched_by_rule.update(other.matched_by_rule)  # `+` would drop the negative count of a match that is undone.
        return Counts(
            self.versions + other.versions,
            matched_by_rule,
            self.opened + other.opened,
            self.closed + other.closed,
            self.doubts + other.doubts,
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


def refresh(side: Side, entries: pl.DataFrame, **values: pl.Expr) -> Changeset:
    """Give entries new values in columns that no table shows. The log of changes takes no notice of that."""
    fresh = entries.with_columns(pl.col(SINCE).fill_null(0).alias(KEPT_SINCE), **values)
    return Changeset(added=split_by_status(side, fresh), removed=split_by_status(side, entries))


def split_by_status(side: Side, rows: pl.DataFrame) -> list[Entries]:
    """Sort rows that have a `status` column into the entries of their tables."""
    return [Entries(side, status, part) for (status,), part in rows.partition_by("status", as_dict=True).items()]
