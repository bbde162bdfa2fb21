"""A stored table, which only grows at its end: entries are added in new Parquet segments, and removed by tombstones.

Nothing here writes. An entry's **address** is its number in the table, counted through all its segments.
"""

import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from recon import tuning
from recon.batch.arrays import Ints, Mask, release_buffers, run_starts
from recon.parallel import cached, parallel_map
from recon.schema import Dtypes
from recon.store.storage.catalogue import StoredFile
from recon.store.storage.index import (
    IndexContents,
    IndexEntries,
    LookupKeys,
    build_index,
    find_entries,
    keep_shared,
    split_entries,
    thin_entries,
)
from recon.store.storage.index_file import IndexFile
from recon.store.storage.ranges import Ranges
from recon.store.storage.schema import SINCE, UNTIL

ADDRESS = "recon_address"
IS_BEYOND_REACH = "recon_is_beyond_reach"
# The catalogue knows each segment's least and greatest value of these.
BOUNDED = ("row", "date", "id", "key", "match_id", "case_id", SINCE, UNTIL)

# A key with more entries than this in one table is busy, and a night reads only its recent ones.
MAX_ENTRIES_OF_QUIET_KEY = 200

_NO_BOUND = 2**62
_MAX_BOUND_CHARACTERS = 100


@dataclass(frozen=True)
class Segment:
    """One Parquet file of a table, and which of its entries still count."""

    file: StoredFile
    first: int  # The address of its first entry.
    rows: int
    live: int
    tombstones: bytes | None = None  # A compressed bit for each entry. These change, so the catalogue holds them.
    bounds: str | None = None  # See `describe_bounds`. Format 1 kept none.

    @property
    def end(self) -> int:
        return self.first + self.rows

    def bounds_of(self, column: str) -> tuple[int, int]:
        """Return the bounds of a column of whole numbers or dates."""
        return self.known_bounds.get(column, (-_NO_BOUND, _NO_BOUND))

    @cached
    def known_bounds(self) -> dict[str, Any]:
        return json.loads(self.bounds or "{}")

    def is_removed(self) -> Mask:
        if self.tombstones is None:
            return np.zeros(self.rows, bool)
        return np.unpackbits(np.frombuffer(zlib.decompress(self.tombstones), np.uint8), count=self.rows).view(bool)

    def tombstone(self, addresses: Ints) -> "Segment":
        is_removed = self.is_removed()
        is_removed[addresses - self.first] = True
        live = self.rows - int(np.count_nonzero(is_removed))
        return dataclasses.replace(self, live=live, tombstones=zlib.compress(np.packbits(is_removed).tobytes(), 1))

    def scan(self, home: Path, schema: Dtypes) -> pl.LazyFrame:
        """Return the live entries as they are stored, with their addresses."""
        entries = self._scan_file(home, schema).with_row_index(ADDRESS)
        if self.tombstones is not None:
            entries = entries.filter(pl.lit(pl.Series(~self.is_removed())).gather(pl.col(ADDRESS)))
        return entries.with_columns(pl.col(ADDRESS).cast(pl.Int64) + self.first)

    def take(self, home: Path, schema: Dtypes, addresses: Ints) -> pl.DataFrame | None:
        """Return those of the entries at ascending addresses that are live. Only their row groups are read."""
        places = addresses - self.first
        if self.tombstones is not None:
            places = places[~self.is_removed()[places]]
        if not len(places):
            return None
        row_group = places // tuning.SEGMENT_ROW_GROUP_ROWS
        starts_read = run_starts(row_group)
        starts_read[1:] &= np.diff(row_group) > 1  # Neighbouring row groups are read in one go.
        scan, parts = self._scan_file(home, schema), []
        for near in np.split(places, np.flatnonzero(starts_read)[1:]):
            is_wanted = np.zeros(near[-1] - near[0] + 1, bool)
            is_wanted[near - near[0]] = True
            parts.append(scan.slice(int(near[0]), len(is_wanted)).collect().filter(pl.Series(is_wanted)))
        entries = release_buffers(pl.concat(parts)).select(_cast_to(schema))
        return entries.with_columns(pl.Series(ADDRESS, places + self.first))

    def _scan_file(self, home: Path, schema: Dtypes) -> pl.LazyFrame:
        """Check the file before any of it is believed. Columns that it lacks are null."""
        self.file.check(home)
        path, stored = home / self.file.name, stored_dtypes(schema)
        return pl.scan_parquet(path, schema=stored, missing_columns="insert", extra_columns="ignore", glob=False)


def to_days(day: date) -> int:
    """Return a day as the bounds of `date` hold it."""
    return (day - date(1970, 1, 1)).days


def describe_bounds(entries: pl.DataFrame) -> str:
    """Return, as JSON, the least and greatest value of each column by which a search may skip the segment."""
    columns = [entries[name] for name in BOUNDED if name in entries]
    ordered = [it.to_physical() for it in columns if it.dtype.is_integer() or it.dtype in (pl.Date, pl.String)]
    bounds = {it.name: [it.min(), it.max()] for it in ordered if it.count()}
    return json.dumps({name: it for name, it in bounds.items() if len(str(it)) < 2 * _MAX_BOUND_CHARACTERS})


def _join_bounds(segments: Sequence[Segment], column: str) -> tuple[Any, Any] | None:
    bounds = [segment.known_bounds.get(column) for segment in segments]
    known = [it for it in bounds if it is not None]
    return (min(it[0] for it in known), max(it[1] for it in known)) if known and len(known) == len(bounds) else None


@dataclass(frozen=True)
class SegmentedTable:
    """The entries of one side and status, as they stood at one commit."""

    home: Path
    name: str
    indexed: Sequence[str]  # The columns that `find` can look up.
    schema: Dtypes
    segments: Sequence[Segment] = ()  # In order of address.
    index_files: Sequence[IndexFile] = ()
    # All the states of one open store share these, so that a reader derives an index only once.
    derived: dict[str, tuple[list[Segment], IndexEntries]] = field(default_factory=dict, compare=False, repr=False)

    @property
    def rows(self) -> int:
        return sum(segment.live for segment in self.segments)

    @property
    def next_address(self) -> int:
        """The first address that neither a segment nor an index has used."""
        return max([0, *(segment.end for segment in self.segments), *(index.end for index in self.index_files)])

    def scan(self, segments: Sequence[Segment] | None = None) -> pl.LazyFrame:
        """Return the live entries, of all segments or of some."""
        chosen = self.segments if segments is None else segments
        scans = parallel_map(lambda segment: segment.scan(self.home, self.schema), chosen)
        return pl.concat(scans).select(*_cast_to(self.schema), ADDRESS) if scans else self._blank(None).lazy()

    def scan_added_after(self, commit: int) -> pl.LazyFrame:
        """Return the live entries that later commits have added. Older segments are not opened."""
        segments = [it for it in self.segments if it.bounds_of(SINCE)[1] > commit]
        return self.scan(segments).filter(pl.col(SINCE) > commit)

    def find(self, keys: LookupKeys, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the entries that have one of the values, with all columns or those named.

        In a table of matches, a busy key that has a first day gives only its entries from that day on, and its newest
        few. Those among them that are older are marked `IS_BEYOND_REACH`.
        """
        is_limited = keys.first_days is not None and "match_id" in self.indexed
        wanted, first_days = self._find_hits(keys, self._find_recent_address(keys) if is_limited else 0), None
        if wanted is None:
            return self._blank(columns)
        if is_limited:
            wanted, first_days = self._limit_busy_keys(wanted, keys)
        entries = self._take(wanted["address"].sort().to_numpy(), columns)
        entries = entries.filter(pl.col(keys.column).is_in(keep_shared(keys.values, entries[keys.column]).implode()))
        if first_days is None:
            return entries
        first_day = pl.col(ADDRESS).replace_strict(*first_days, default=None)
        return entries.with_columns((pl.col("date").to_physical() < first_day).alias(IS_BEYOND_REACH))

    def count_hits(self, keys: LookupKeys) -> pl.DataFrame:
        """Return each value that may have entries, with at most how many, as `hits`. Only the index is read."""
        hits = self._find_hits(keys)
        if hits is None:
            return keys.values.clear().to_frame().with_columns(hits=pl.lit(0, pl.UInt32))
        return keys.with_prefixes().join(hits["prefix"].value_counts(name="hits"), on="prefix").drop("prefix")

    def search(self, condition: pl.Expr, within: tuple[str, Ranges] | None = None) -> pl.DataFrame:
        """Return the entries that meet a condition, and have their value of a bounded column `within` some ranges.

        Whole entries are read only for those that do, and segments whose bounds rule them out are not opened.
        """

        def search_segment(segment: Segment) -> pl.DataFrame | None:
            found = self.scan([segment]).filter(condition)
            if within is None:
                return segment.take(self.home, self.schema, found.select(ADDRESS).collect()[ADDRESS].to_numpy())
            values, addresses = found.select(pl.col(within[0]).to_physical(), ADDRESS).drop_nulls().collect()
            return segment.take(self.home, self.schema, addresses.to_numpy()[within[1].has(values.to_numpy())])

        segments = [it for it in self.segments if within is None or within[1].overlaps(*it.bounds_of(within[0]))]
        return pl.concat([self._blank(None), *(it for it in parallel_map(search_segment, segments) if it is not None)])

    def tombstone(self, addresses: Ints) -> "SegmentedTable":
        """Return the table without some entries. A segment that has none left is dropped."""
        changed = {segment.first: segment.tombstone(its) for segment, its in self._by_segment(np.sort(addresses))}
        segments = (changed.get(segment.first, segment) for segment in self.segments)
        return dataclasses.replace(self, segments=[segment for segment in segments if segment.live])

    def derive_index(self, index: IndexFile) -> IndexContents:
        """Work out from the entries what an index file should hold. That is slow, but never wrong."""
        # A segment at a time, since values are much larger than their hashes.
        parts = (self.scan([it]).select(index.column, ADDRESS).collect() for it in self.segments_in(index))
        return build_index(((values, at.to_numpy() - index.first) for values, at in parts), index.end - index.first)

    def index_files_of(self, column: str) -> list[IndexFile]:
        return sorted(
            (index for index in self.index_files if index.column == column),
            key=lambda index: index.first,
        )

    def segments_in(self, index: IndexFile) -> list[Segment]:
        return [segment for segment in self.segments if index.first <= segment.first < index.end]

    def _recall_derived_index(self, index: IndexFile) -> IndexEntries:
        """Stand in for an index file that is of no use. This is derived again only if its segments have changed."""
        segments, known = self.segments_in(index), self.derived.get(index.file.name)
        if known is None or known[0] != segments:
            known = self.derived[index.file.name] = segments, self.derive_index(index).entries
        return known[1]

    def _find_recent_address(self, keys: LookupKeys) -> int:
        """Return the address before which every segment ends too early for all the keys."""
        first_day = None if keys.first_days is None else keys.first_days.min()
        if not isinstance(first_day, int):
            return 0
        return next((it.first for it in self.segments if it.bounds_of("date")[1] >= first_day), self.next_address)

    def _find_hits(self, keys: LookupKeys, recent_address: int = 0) -> pl.DataFrame | None:
        """Return the `prefix` and `address` of each entry that may have a value, or None if none may.

        Before `recent_address`, a busy value gives only enough of its newest entries to show that it is busy.

        Ids and references are often serial. Most new ones then lie beyond all that are stored, and need no search.
        """
        if not self.segments or not len(keys.values):
            return None
        bounds = _join_bounds(self.segments, keys.column)
        near = keys if bounds is None else keys.within(*bounds)

        def may_have_values(index: IndexFile) -> bool:
            segments = self.segments_in(index)
            bounds = _join_bounds(segments, keys.column)
            return bool(segments) and (bounds is None or (bounds[0] <= near.bounds[1] and near.bounds[0] <= bounds[1]))

        def search(index: IndexFile) -> pl.DataFrame:
            found = index.search(self.home, near)
            if found is None:
                found = find_entries(self._recall_derived_index(index), near.prefixes)
            found = thin_entries(found, recent_address - index.first, keep=MAX_ENTRIES_OF_QUIET_KEY + 1)
            return split_entries(found, index.first)

        hits = parallel_map(
            search, filter(may_have_values, self.index_files_of(keys.column) if len(near.values) else ())
        )
        return pl.concat(hits) if any(it.height for it in hits) else None

    def _limit_busy_keys(self, hits: pl.DataFrame, keys: LookupKeys) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """Drop the hits of busy keys in segments that end too early. Also return each other such hit's first day."""
        is_busy = pl.len().over("prefix") > MAX_ENTRIES_OF_QUIET_KEY
        busy = hits.filter(is_busy) if hits.height > MAX_ENTRIES_OF_QUIET_KEY else hits.clear()
        if busy.is_empty():
            return hits, None
        first_days = keys.list_first_days().filter(pl.col("prefix").is_in(busy["prefix"].unique().implode()))
        busy = busy.join(first_days.group_by("prefix").min().collect(), on="prefix")
        starts = [segment.first for segment in self.segments]
        last_days = np.array([segment.bounds_of("date")[1] for segment in self.segments])
        last_day = last_days.take(np.searchsorted(starts, busy["address"].to_numpy(), side="right") - 1)
        is_newest = pl.col("address").rank(descending=True).over("prefix") <= MAX_ENTRIES_OF_QUIET_KEY
        busy = busy.filter(is_newest | (pl.col("first_day") <= pl.Series(last_day)))
        return pl.concat([hits.filter(~is_busy), busy.drop("first_day")]), busy.select("address", "first_day")

    def _take(self, addresses: Ints, columns: Sequence[str] | None) -> pl.DataFrame:
        blank = self._blank(columns)
        schema = dict(blank.drop(ADDRESS).schema)
        taken = parallel_map(lambda hit: hit[0].take(self.home, schema, hit[1]), list(self._by_segment(addresses)))
        return pl.concat([blank, *(part for part in taken if part is not None)])

    @cached
    def blank(self) -> pl.DataFrame:
        """No entries, in the table's columns. Most searches find nothing, and making this is what they would cost."""
        return pl.DataFrame(schema={**self.schema, ADDRESS: pl.Int64})

    def _blank(self, columns: Sequence[str] | None) -> pl.DataFrame:
        return self.blank if columns is None else self.blank[[*columns, ADDRESS]]

    def _by_segment(self, addresses: Ints) -> Iterator[tuple[Segment, Ints]]:
        """Divide ascending addresses among the segments that hold them."""
        for segment in self.segments:
            start, stop = np.searchsorted(addresses, (segment.first, segment.end))
            if start < stop:
                yield segment, addresses[start:stop]


def stored_dtypes(schema: Mapping[str, pl.DataType]) -> Dtypes:
    """Codes mean nothing to another process, so they are stored as their text."""
    return {name: pl.String() if isinstance(it, pl.Categorical | pl.Enum) else it for name, it in schema.items()}


def _cast_to(schema: Dtypes) -> list[pl.Expr]:
    return [pl.selectors.by_name(name).cast(dtype) for name, dtype in schema.items()]
