"""`StoreState`: a store as it stood at one commit. It can be read, and asked what it would be after a changeset."""

import dataclasses
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from recon.errors import ReconError, first_line
from recon.parallel import parallel_map
from recon.schema import CURRENT, SIDES, STATUSES, Side
from recon.store.storage.catalogue import Catalogue, StoredFile
from recon.store.storage.changeset import Changeset
from recon.store.storage.index import LookupKeys
from recon.store.storage.index_file import IndexFile
from recon.store.storage.metadata import Metadata
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import IDENTITY, STORED_TABLES, StoredTable, StoreSchema
from recon.store.storage.segments import ADDRESS, Segment, SegmentedTable
from recon.store.storage.totals import RunningTotals

STATUS = pl.Enum(STORED_TABLES)
_INDEXED: dict[StoredTable, tuple[str, ...]] = {
    **dict.fromkeys(STATUSES, ("id", IDENTITY, "key", "case_id")),
    "matched": ("id", IDENTITY, "key", "match_id"),
    "rejected": ("id", IDENTITY, "key"),
    "replaced": ("id", IDENTITY),
    "unused": ("id", IDENTITY),
    "past": (),
}


@dataclass(frozen=True)
class StoreState:
    """A read-only view of a store at one commit, with any changes that have been planned on top of it.

    `find`, `search` and `read` see the `planned` changes too, and give each entry its `status` and address. The tables
    and totals are only what has been written.
    """

    catalogue: Catalogue
    metadata: Metadata
    tables: Mapping[tuple[Side, StoredTable], SegmentedTable]
    totals: RunningTotals
    planned: Changeset = field(default_factory=Changeset)

    @classmethod
    def load(cls, catalogue: Catalogue) -> "StoreState":
        with catalogue.transaction() as db:
            return cls.from_facts(catalogue, db, dict(db.execute("SELECT name, value FROM facts")))

    @classmethod
    def from_facts(cls, catalogue: Catalogue, db: sqlite3.Connection, facts: Mapping[str, bytes]) -> "StoreState":
        """Put the files that the catalogue lists together with the metadata and totals that are stored as `facts`."""
        segments, index_files = defaultdict(list), defaultdict(list)
        for name, size, checksum, table, *rest in db.execute("SELECT * FROM segments ORDER BY first"):
            segments[table].append(Segment(StoredFile(name, size, checksum), *rest))
        for name, size, checksum, table, *rest in db.execute("SELECT * FROM spans"):
            index_files[table].append(IndexFile(StoredFile(name, size, checksum), *rest))
        listed = {index.file.name for its in index_files.values() for index in its}
        for name in set(catalogue.derived_indexes) - listed:  # A run has rebuilt it.
            catalogue.derived_indexes.pop(name, None)
        metadata, totals = Metadata(), RunningTotals()
        try:
            if facts:
                frames = {name: pl.read_parquet(value) for name, value in facts.items() if name != "facts"}
                metadata = Metadata.from_stored(facts["facts"], frames)
                totals = RunningTotals.from_stored(frames, metadata.schema)
        except (ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
            raise ReconError(f"{catalogue.path} is damaged: {first_line(error)}. Restore it from a backup.") from None
        tables = {}
        for side in SIDES:
            for status in STORED_TABLES:
                name, columns = f"{side}-{status}", metadata.schema.columns(side, status)
                table = SegmentedTable(
                    catalogue.home,
                    name,
                    _INDEXED[status],
                    columns,
                    segments[name],
                    index_files[name],
                    catalogue.derived_indexes,
                )
                tables[side, status] = table
        return cls(catalogue, metadata, tables, totals)

    def after(self, changes: Changeset) -> "StoreState":
        """Return the store as it would be after some changes, so that the next step of a plan can build on them."""
        metadata, tables = changes.metadata or self.metadata, self.tables
        if metadata.schema is not self.schema:
            tables = {
                it: dataclasses.replace(table, schema=metadata.schema.columns(*it)) for it, table in tables.items()
            }
        return dataclasses.replace(self, metadata=metadata, tables=tables, planned=self.planned.then(changes))

    def narrow(self, column: str, least: int | None = None, greatest: int | None = None) -> Self:
        """Leave out the segments that have no value of a bounded column within some limits. This is only for `scan`."""

        def overlaps(segment: Segment) -> bool:
            low, high = segment.bounds_of(column)
            return (least is None or least <= high) and (greatest is None or low <= greatest)

        tables = {
            place: dataclasses.replace(table, segments=list(filter(overlaps, table.segments)))
            for place, table in self.tables.items()
        }
        return dataclasses.replace(self, tables=tables)

    @property
    def schema(self) -> StoreSchema:
        return self.metadata.schema

    def count_rows(self, side: Side, statuses: Sequence[StoredTable] = CURRENT) -> int:
        """Count the entries that have been written."""
        return sum(self.tables[side, status].rows for status in statuses)

    def may_have(self, side: Side, status: StoredTable) -> bool:
        """Say, without reading, whether a table can have entries."""
        return bool(self.tables[side, status].segments)

    def scan(self, side: Side, status: StoredTable) -> pl.LazyFrame:
        """Return the entries of one table that have been written."""
        return self.tables[side, status].scan()

    def find(
        self, side: Side, statuses: Sequence[StoredTable], keys: LookupKeys, columns: Sequence[str] | None = None
    ) -> pl.DataFrame:
        """Return, through the indexes, the entries that have one of the values."""
        has_value = pl.col(keys.column).is_in(keys.values.implode())
        parts = [self._with_planned(side, it, self.tables[side, it].find(keys, columns), has_value) for it in statuses]
        return pl.concat(parts, how="diagonal")

    def search(
        self,
        side: Side,
        statuses: Sequence[StoredTable],
        condition: pl.Expr | bool = True,
        within: tuple[str, Ranges] | None = None,
    ) -> pl.DataFrame:
        """Return the few entries of large tables that meet a condition, as `SegmentedTable.search` does."""
        test = pl.lit(condition) if isinstance(condition, bool) else condition
        parts = [self._with_planned(side, it, self.tables[side, it].search(test, within), test) for it in statuses]
        found = pl.concat(parts, how="diagonal")
        if within is None:
            return found
        found = found.drop_nulls(within[0])
        return found.filter(pl.Series(within[1].has(found[within[0]].to_physical().to_numpy())))

    def read(
        self,
        side: Side,
        statuses: Sequence[StoredTable],
        condition: pl.Expr | bool = True,
        columns: Sequence[str] | None = None,
    ) -> pl.DataFrame:
        """Return the entries that meet a condition, by reading whole tables."""

        def read_table(status: StoredTable) -> pl.DataFrame:
            entries = self.scan(side, status).filter(condition)
            written = (entries if columns is None else entries.select(*columns, ADDRESS)).collect()
            return self._with_planned(side, status, written, condition)

        return pl.concat(parallel_map(read_table, statuses), how="diagonal")

    def check_files(self) -> None:
        """Refuse to build on a store that has lost a file. What is in one is checked when it is first read."""
        for table in self.tables.values():
            for segment in table.segments:
                segment.file.check(table.home, thorough=False)

    def prove(self) -> None:
        """Raise unless the tables hold every row and all the money that was delivered, and the differences add up."""
        self.totals.combine(self.schema).prove({side: self.count_rows(side) for side in SIDES})
        self.totals.check_received()

    def _with_planned(
        self, side: Side, status: StoredTable, written: pl.DataFrame, condition: pl.Expr | bool
    ) -> pl.DataFrame:
        """Take the planned removals out of some written entries, and put in the planned additions that belong."""
        for removed in self.planned.removed:
            if (removed.side, removed.status) == (side, status):
                written = written.filter(~pl.col(ADDRESS).is_in(removed.rows[ADDRESS].implode()))
        parts = [written]
        for added in self.planned.added:
            if (added.side, added.status) == (side, status):
                schema = self.tables[side, status].schema
                whole = pl.concat([pl.DataFrame(schema=schema), conform_entries(added.rows, schema)], how="diagonal")
                parts.append(whole.filter(condition).select(pl.selectors.by_name(written.columns, require_all=False)))
        return pl.concat(parts, how="diagonal").with_columns(status=pl.lit(status, STATUS))


def conform_entries(entries: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Keep those columns of some entries that their table has, in its dtypes."""
    return pl.DataFrame([entries[name].cast(dtype) for name, dtype in schema.items() if name in entries])
