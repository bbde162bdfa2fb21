"""`StoreState`: a store as it stood at one commit. It can be read, and asked what it would be after a changeset."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from recon.errors import ReconError, first_line
from recon.parallel import parallel_map
from recon.schema import CURRENT, SIDES, STATUSES, Side, Status
from recon.store.catalogue import Catalogue, StoredFile
from recon.store.changeset import Changeset
from recon.store.index import IndexFile, LookupKeys
from recon.store.metadata import Metadata
from recon.store.schema import StoreSchema
from recon.store.segments import ADDRESS, Segment, SegmentedTable
from recon.store.totals import RunningTotals

_STATUS = pl.Enum(STATUSES)
_INDEXED: dict[Status, tuple[str, ...]] = {
    **dict.fromkeys(STATUSES, ("id", "key", "case_id")),
    "matched": ("id", "key", "match_id"),
    "rejected": ("id", "key"),
    "replaced": ("id",),
}


@dataclass(frozen=True)
class StoreState:
    """A read-only view of a store at one commit, with any changes that have been planned on top of it.

    `find` and `read` see the `planned` changes too. The tables and totals are only what has been written.
    """

    catalogue: Catalogue
    metadata: Metadata
    tables: Mapping[tuple[Side, Status], SegmentedTable]
    totals: RunningTotals
    planned: Changeset = field(default_factory=Changeset)

    @classmethod
    def load(cls, catalogue: Catalogue) -> "StoreState":
        segments, index_files = defaultdict(list), defaultdict(list)
        with catalogue.transaction() as db:
            stored = dict(db.execute("SELECT name, value FROM facts"))
            for name, size, checksum, table, *rest in db.execute("SELECT * FROM segments ORDER BY first"):
                segments[table].append(Segment(StoredFile(name, size, checksum), *rest))
            for name, size, checksum, table, *rest in db.execute("SELECT * FROM spans"):
                index_files[table].append(IndexFile(StoredFile(name, size, checksum), *rest))
        metadata, totals = Metadata(), RunningTotals()
        try:
            if stored:
                frames = {name: pl.read_parquet(value) for name, value in stored.items() if name != "facts"}
                metadata = Metadata.from_stored(stored["facts"], frames)
                totals = RunningTotals.from_stored(frames, metadata.schema)
        except (ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
            raise ReconError(f"{catalogue.path} is damaged: {first_line(error)}. Restore it from a backup.") from None
        tables = {}
        for side in SIDES:
            for status in STATUSES:
                name, columns = f"{side}-{status}", metadata.schema.columns(side, status)
                table = SegmentedTable(
                    catalogue.home, name, _INDEXED[status], columns, segments[name], index_files[name]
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

    @property
    def schema(self) -> StoreSchema:
        return self.metadata.schema

    def count_rows(self, side: Side, statuses: Sequence[Status] = CURRENT) -> int:
        """Count the entries that have been written."""
        return sum(self.tables[side, status].rows for status in statuses)

    def find(
        self, side: Side, statuses: Sequence[Status], keys: LookupKeys, columns: Sequence[str] | None = None
    ) -> pl.DataFrame:
        """Return, through the indexes, the entries that have one of the values. Each has its `status` and address."""
        has_value = pl.col(keys.column).is_in(keys.values.implode())
        parts = [self._with_planned(side, it, self.tables[side, it].find(keys, columns), has_value) for it in statuses]
        return pl.concat(parts, how="diagonal")

    def read(
        self,
        side: Side,
        statuses: Sequence[Status],
        condition: pl.Expr | bool = True,
        columns: Sequence[str] | None = None,
    ) -> pl.DataFrame:
        """Return the entries that meet a condition, as `find` does, but by reading whole tables."""

        def read_table(status: Status) -> pl.DataFrame:
            entries = self.tables[side, status].scan().filter(condition)
            written = (entries if columns is None else entries.select(*columns, ADDRESS)).collect()
            return self._with_planned(side, status, written, condition)

        return pl.concat(parallel_map(read_table, statuses), how="diagonal")

    def check_files(self) -> None:
        """Refuse to build on a store that has lost rows."""
        for table in self.tables.values():
            for segment in table.segments:
                fault = segment.file.find_fault(table.home)
                if fault:
                    raise ReconError(f"{fault}. Restore it from a backup; `recon verify` checks the other files.")

    def prove(self) -> None:
        """Raise unless the tables hold every row and all the money that was delivered, and the differences add up."""
        self.totals.combine(self.schema).prove({side: self.count_rows(side) for side in SIDES})
        self.totals.check_received()

    def _with_planned(
        self, side: Side, status: Status, written: pl.DataFrame, condition: pl.Expr | bool
    ) -> pl.DataFrame:
        """Take the planned removals out of some written entries, and put in the planned additions that belong."""
        for removed in self.planned.removed:
            if (removed.side, removed.status) == (side, status):
                written = written.filter(~pl.col(ADDRESS).is_in(removed.rows[ADDRESS].implode()))
        parts = [written]
        for added in self.planned.added:
            if (added.side, added.status) == (side, status):
                dtypes = {name: it for name, it in written.schema.items() if name in added.rows and name != ADDRESS}
                parts.append(added.rows.filter(condition).select(pl.selectors.by_name(*dtypes)).cast(pl.Schema(dtypes)))
        return pl.concat(parts, how="diagonal").with_columns(status=pl.lit(status, _STATUS))
